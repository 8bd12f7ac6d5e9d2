//! The findings of `--check`, and their text.

use anyhow::Result;

use crate::singer::log::printable;

#[derive(Clone, Copy, PartialEq)]
pub enum Level {
    Ok,
    /// Worth knowing, and no obstacle to this sync.
    Note,
    /// The sync works, but slowly or not as the user may expect.
    Warning,
    Failed,
}

pub struct Section {
    title: String,
    findings: Vec<(Level, String)>,
}

impl Section {
    pub fn new(title: String) -> Self {
        Self { title, findings: Vec::new() }
    }

    pub fn add(&mut self, level: Level, text: impl Into<String>) {
        self.findings.push((level, text.into()));
    }

    /// The value, or nothing and the error as a finding.
    pub fn unless_failed<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.add(Level::Failed, format!("{error:#}"))).ok()
    }
}

pub fn count(sections: &[Section], level: Level) -> usize {
    sections.iter().flat_map(|section| &section.findings).filter(|finding| finding.0 == level).count()
}

pub fn render(sections: &[Section]) -> String {
    let mut text = String::new();
    for section in sections {
        text += &format!("{}\n", printable(&section.title));
        for (level, finding) in &section.findings {
            let label = match level {
                Level::Ok => "ok",
                Level::Note => "note",
                Level::Warning => "WARN",
                Level::Failed => "FAIL",
            };
            text += &format!("  {label:4}  {}\n", printable(finding));
        }
    }
    let (failed, warnings) = (count(sections, Level::Failed), count(sections, Level::Warning));
    let verdict = if failed == 0 { "Ready to sync" } else { "Not ready to sync" };
    text + &format!("\n{verdict}. Failures: {failed}. Warnings: {warnings}.\n")
}
