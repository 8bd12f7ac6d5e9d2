//! Copies a document without its deselected fields, asking for the verdict on each path only once.

use foldhash::HashMap;

use super::selection::{STEP, Selection, Verdict};
use crate::raw::{self, MAX_DEPTH, Malformed, Type, Value};

pub struct Pruner<'s> {
    selection: &'s Selection,
    /// The objects met so far; the first is the document.
    objects: Vec<Object>,
    pub withheld: Vec<String>,
}

#[derive(Default)]
struct Object {
    path: String,
    /// Each field's verdict, and its place in `objects` if that is to descend.
    fields: HashMap<Box<[u8]>, (Verdict, usize)>,
}

impl<'s> Pruner<'s> {
    /// None if nothing is deselected.
    pub fn new(selection: &'s Selection) -> Option<Self> {
        (!selection.keeps_all()).then(|| Self { selection, objects: vec![Object::default()], withheld: Vec::new() })
    }

    pub fn prune(&mut self, document: Value<'_>, out: &mut Vec<u8>) -> Result<(), Malformed> {
        self.container(document, 0, true, 0, out)
    }

    fn container(
        &mut self,
        value: Value<'_>,
        object: usize,
        keep_scalar: bool,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), Malformed> {
        if depth >= MAX_DEPTH {
            return Err(Malformed);
        }
        raw::write_document(out, |out| {
            for element in value.elements() {
                let (key, field) = element?;
                // The items of an array stand at the array's own path.
                let judged = match value.kind {
                    Type::Array => (Verdict::Descend { keep_scalar }, object),
                    _ => self.judge(object, key),
                };
                match judged {
                    (Verdict::Descend { keep_scalar }, inner) if field.is_container() => {
                        raw::append_key(out, key, field.kind);
                        self.container(field, inner, keep_scalar, depth + 1, out)?;
                    }
                    (Verdict::Keep | Verdict::Descend { keep_scalar: true }, _) => raw::append(out, key, field),
                    _ => {}
                }
            }
            Ok(())
        })
    }

    #[inline]
    fn judge(&mut self, object: usize, key: &[u8]) -> (Verdict, usize) {
        if let Some(judged) = self.objects[object].fields.get(key) {
            return *judged;
        }
        let (parent, name) = (&self.objects[object].path, String::from_utf8_lossy(key));
        let path = if object == 0 { name.into_owned() } else { format!("{parent}{STEP}{name}") };
        let judged = (self.selection.verdict(parent, &path), self.objects.len());
        match judged.0 {
            Verdict::Descend { .. } => self.objects.push(Object { path, ..Object::default() }),
            Verdict::Withhold => self.withheld.push(path.replace(STEP, ".")),
            Verdict::Keep | Verdict::Drop => {}
        }
        self.objects[object].fields.insert(key.into(), judged);
        judged
    }
}
