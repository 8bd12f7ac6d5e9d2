//! The names of flattened columns, as the Singer SDK makes them.

use crate::config::Settings;

#[derive(Debug, Clone)]
pub struct Flattening {
    pub depth: usize,
    pub separator: String,
    pub max_key_length: usize,
}

impl Flattening {
    pub fn new(settings: &Settings) -> Option<Self> {
        Some(Self {
            depth: settings.flattening_max_depth.filter(|depth| settings.flattening_enabled && *depth > 0)?,
            separator: settings.flattening_separator.clone(),
            max_key_length: settings.flattening_max_key_length,
        })
    }

    /// Joins the names of a path, and abbreviates them from the left while the result is too long.
    pub fn key<'a>(&self, path: impl IntoIterator<Item = &'a str>) -> String {
        let mut names: Vec<String> = path.into_iter().map(str::to_owned).collect();
        for index in 0..names.len() {
            if names.join(&self.separator).chars().count() < self.max_key_length {
                break;
            }
            names[index] = abbreviated(&names[index]);
        }
        names.join(&self.separator)
    }
}

/// The initials of a name's words, with its capitals and digits; its first three characters if that leaves under two.
fn abbreviated(name: &str) -> String {
    let mut camel_case = String::new();
    let mut characters = name.chars();
    camel_case.extend(characters.next().into_iter().flat_map(char::to_uppercase));
    while let Some(character) = characters.next() {
        match (character == '_').then(|| characters.next()).flatten() {
            Some(initial) => camel_case.extend(initial.to_uppercase()),
            None => camel_case.push(character),
        }
    }
    camel_case.retain(|character| !character.is_ascii_lowercase());
    if camel_case.chars().count() > 1 { camel_case } else { name.chars().take(3).collect() }.to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_keys_shrink_from_the_left() {
        let path = ["customer_details", "shipping_address", "postal_code"];
        let key = |max_key_length| Flattening { depth: 2, separator: "__".into(), max_key_length }.key(path);
        assert_eq!(key(255), "customer_details__shipping_address__postal_code");
        assert_eq!(key(30), "cd__sa__postal_code");
        assert_eq!(abbreviated("document"), "doc");
    }
}
