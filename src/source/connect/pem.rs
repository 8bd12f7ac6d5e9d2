//! Fetches PEM text from wherever a setting says it is. The setting may be the key itself, so it is rarely quoted.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use object_store::ObjectStoreExt;
use url::Url;

use crate::sink::store::open_cloud;

const BEGIN: &str = "-----BEGIN ";
const DASHES: &str = "-----";
const MAX_BYTES: u64 = 4 * 1024 * 1024;
const TOO_LARGE: &str = "it is larger than 4 MiB, so it is not a certificate file";

/// The PEM blocks of `source`: PEM text, base64 of it, an object-store URL or a path.
pub async fn load(source: &str) -> Result<String> {
    let source = source.trim();
    let bytes = if let Some(text) = inline(source) {
        text
    } else if let Some((store, path)) = open_cloud(source)? {
        let object = store.get(&path).await.context("cannot fetch it")?;
        ensure!(object.meta.size <= MAX_BYTES, TOO_LARGE);
        object.bytes().await.context("cannot fetch it")?.into()
    } else if let Some(path) = Url::parse(source).ok().filter(|url| url.scheme() == "file") {
        read(&path.to_file_path().ok().context("a file: URL must hold an absolute path")?)?
    } else if source.contains("://") {
        bail!("only s3://, gs://, az:// and file:// URLs are read; download the file and give its path");
    } else {
        read(Path::new(source))?
    };
    let pem = tidy(&String::from_utf8_lossy(&bytes));
    ensure!(
        pem.contains("CERTIFICATE-----"),
        "it holds no PEM certificate (BEGIN CERTIFICATE); convert a DER or PKCS#12 file with openssl"
    );
    Ok(pem)
}

fn inline(source: &str) -> Option<Vec<u8>> {
    if source.contains(BEGIN) {
        return Some(source.into());
    }
    let compact: String = source.split_whitespace().collect();
    let decoded = BASE64_STANDARD_NO_PAD.decode(compact.trim_end_matches('=')).ok()?;
    memchr::memmem::find(&decoded, BEGIN.as_bytes()).map(|_| decoded)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)).with_context(|| {
        // Base64 has no dot, so text with a short extension is no key.
        if path.extension().is_some_and(|extension| extension.len() <= 4) && path.as_os_str().len() < 256 {
            format!("cannot read {path:?}")
        } else {
            "it is not PEM text or base64 of it, and cannot be read as a file".to_owned()
        }
    })?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, TOO_LARGE);
    Ok(bytes)
}

/// Restores the line breaks that pasting into YAML, `.env` files and web forms indents, escapes or folds into spaces.
fn tidy(text: &str) -> String {
    let text = text.replace("\\r", "\n").replace("\\n", "\n");
    let mut pem = String::new();
    for block in text.split(BEGIN).skip(1) {
        let mut parts = block.split(DASHES);
        let (label, body) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        pem += &format!("{BEGIN}{label}{DASHES}\n");
        let mut words = body.split_whitespace().peekable();
        // A traditional encrypted key starts with `Name: value` headers and a blank line.
        while let Some(header) = words.next_if(|word| word.ends_with(':')) {
            pem += &format!("{header} {}\n", words.next().unwrap_or_default());
            if words.peek().is_some_and(|word| !word.ends_with(':')) {
                pem.push('\n');
            }
        }
        for line in words.flat_map(str::chars).collect::<Vec<_>>().chunks(64) {
            pem.extend(line);
            pem.push('\n');
        }
        pem += &format!("{DASHES}END {label}{DASHES}\n");
    }
    pem
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pasted_pem_gets_its_lines_back() {
        let pem = format!(
            "-----BEGIN CERTIFICATE-----\n{}\nAB==\n-----END CERTIFICATE-----\n\
             -----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\nCD==\n\
             -----END RSA PRIVATE KEY-----\n",
            "A".repeat(64)
        );
        for line_end in ["\n", "\r\n", "\\n", "\\r\\n", " ", "\n    "] {
            assert_eq!(tidy(&format!("\u{feff}subject=a\n{}", pem.replace('\n', line_end))), pem, "{line_end:?}");
        }
    }
}
