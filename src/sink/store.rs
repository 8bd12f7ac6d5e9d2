//! Where batch files go. A file is written under a temporary name and appears whole and durable, or not at all.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use object_store::path::Path as ObjectPath;
use object_store::{ObjectStore, ObjectStoreExt, WriteMultipart};
use tempfile::NamedTempFile;

use crate::config::BatchStorage;

/// S3 takes no part under 5 MiB but the last.
const PART_BYTES: usize = 5 << 20;
const PARTS_IN_FLIGHT: usize = 2;

/// The store behind an `s3://`, `gs://` or `az://` URL, with that cloud's environment credentials; none for other text.
pub fn open_cloud(url: &str) -> Result<Option<(Arc<dyn ObjectStore>, ObjectPath)>> {
    let Some((scheme, rest)) = url.split_once("://") else { return Ok(None) };
    let scheme = scheme.to_ascii_lowercase();
    if !["s3", "s3a", "gs", "gcs", "az", "azure", "abfs", "abfss"].contains(&scheme.as_str()) {
        return Ok(None);
    }
    let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
    Ok(Some((connect(&scheme, bucket)?, ObjectPath::parse(path)?)))
}

#[cfg(feature = "cloud")]
fn connect(scheme: &str, bucket: &str) -> Result<Arc<dyn ObjectStore>> {
    use object_store::{aws::AmazonS3Builder, azure::MicrosoftAzureBuilder, gcp::GoogleCloudStorageBuilder};
    Ok(match scheme {
        "s3" | "s3a" => Arc::new(AmazonS3Builder::from_env().with_bucket_name(bucket).build()?),
        "gs" | "gcs" => Arc::new(GoogleCloudStorageBuilder::from_env().with_bucket_name(bucket).build()?),
        _ => Arc::new(MicrosoftAzureBuilder::from_env().with_url(format!("{scheme}://{bucket}")).build()?),
    })
}

#[cfg(not(feature = "cloud"))]
fn connect(scheme: &str, _bucket: &str) -> Result<Arc<dyn ObjectStore>> {
    bail!("{scheme}:// needs a build with the `cloud` feature")
}

pub struct Store {
    place: Place,
    /// What is left of `storage.prefix` after its folders.
    name_prefix: String,
}

enum Place {
    Folder(PathBuf),
    Cloud { store: Arc<dyn ObjectStore>, folder: ObjectPath, url: String },
}

impl Store {
    /// Opens the root and proves that it takes files.
    pub async fn open(storage: &BatchStorage) -> Result<Self> {
        let (folders, name_prefix) = storage.prefix.rsplit_once('/').unwrap_or(("", &storage.prefix));
        let folders = folders.trim_matches('/');
        ensure!(folders.split('/').all(|name| name != ".."), "`batch_config.storage.prefix` must not hold `..`");
        let root = storage.root.as_deref().unwrap_or_default().trim();
        let authority =
            root.split_once("://").map_or("", |(_, rest)| rest.split_once('@').map_or("", |(user, _)| user));
        ensure!(
            !authority.contains(':') && !(root.contains("://") && root.contains('?')),
            "`batch_config.storage.root` must not hold credentials or a query; give credentials in the environment"
        );
        let place = Place::open(root, folders).await.with_context(|| refusal(root))?;
        Ok(Self { place, name_prefix: name_prefix.to_owned() })
    }

    /// What to say when a write fails.
    pub fn refusal(&self) -> String {
        match &self.place {
            Place::Folder(folder) => refusal(&folder.to_string_lossy()),
            Place::Cloud { url, .. } => refusal(url),
        }
    }

    /// A file to fill and then publish. It is deleted when dropped.
    pub fn draft(&self) -> Result<NamedTempFile> {
        match &self.place {
            Place::Folder(folder) => draft_in(folder),
            Place::Cloud { .. } => Ok(NamedTempFile::with_prefix("tap-mongodb-")?),
        }
    }

    /// Makes the draft durable under its name, and returns its URL.
    pub async fn publish(&self, draft: NamedTempFile, name: &str) -> Result<String> {
        let name = format!("{}{name}", self.name_prefix);
        match &self.place {
            Place::Folder(folder) => {
                let (folder, path) = (folder.clone(), folder.join(name));
                tokio::task::spawn_blocking(move || {
                    draft.as_file().sync_all()?;
                    draft.persist(&path)?;
                    File::open(folder)?.sync_all()?;
                    Ok(format!("file://{}", path.display()))
                })
                .await?
            }
            Place::Cloud { store, folder, url } => {
                upload(store.as_ref(), &ObjectPath::parse(format!("{folder}/{name}"))?, draft).await?;
                Ok(format!("{url}/{name}"))
            }
        }
    }
}

impl Place {
    async fn open(root: &str, folders: &str) -> Result<Self> {
        let url = format!("{}/{folders}", root.trim_end_matches('/'));
        if let Some((store, folder)) = open_cloud(&url)? {
            let probe = ObjectPath::parse(format!("{folder}/.tap-mongodb-{}.tmp", uuid::Uuid::new_v4()))?;
            store.put(&probe, Default::default()).await?;
            // A role that may only write is enough for a sync.
            if store.delete(&probe).await.is_err() {
                tracing::warn!("could not delete the empty test file {probe}");
            }
            return Ok(Self::Cloud { store, folder, url: url.trim_end_matches('/').to_owned() });
        }
        let path = match root.split_once("://") {
            Some((scheme, path)) if ["file", "local"].contains(&scheme.to_ascii_lowercase().as_str()) => path,
            Some((scheme, _)) => bail!("{scheme}:// is not supported; use a path, file://, s3://, gs:// or az://"),
            None => root,
        };
        let root = if path.is_empty() { std::env::temp_dir().join("singer-sdk") } else { PathBuf::from(path) };
        let folder = std::path::absolute(root.join(folders))?.components().collect::<PathBuf>();
        std::fs::create_dir_all(&folder)?;
        draft_in(&folder)?;
        Ok(Self::Folder(folder))
    }
}

fn refusal(root: &str) -> String {
    format!(
        "cannot write batch files to `{root}`; check `batch_config.storage.root`, its free space and the rights to it"
    )
}

fn draft_in(folder: &Path) -> Result<NamedTempFile> {
    // Created as any other file is, under the umask: the target may run as another user.
    Ok(tempfile::Builder::new()
        .prefix(".tap-mongodb-")
        .suffix(".tmp")
        .make_in(folder, |path| File::options().read(true).write(true).create_new(true).open(path))?)
}

async fn upload(store: &dyn ObjectStore, path: &ObjectPath, mut draft: NamedTempFile) -> Result<()> {
    draft.rewind()?;
    let mut next_part = || {
        let mut part = Vec::with_capacity(PART_BYTES);
        tokio::task::block_in_place(|| draft.by_ref().take(PART_BYTES as u64).read_to_end(&mut part)).map(|_| part)
    };
    let mut part = next_part()?;
    if part.len() < PART_BYTES {
        store.put(path, part.into()).await?;
        return Ok(());
    }
    let mut upload = WriteMultipart::new_with_chunk_size(store.put_multipart(path).await?, PART_BYTES);
    let sent = async {
        while !part.is_empty() {
            upload.put(part.into());
            upload.wait_for_capacity(PARTS_IN_FLIGHT).await?;
            part = next_part()?;
        }
        anyhow::Ok(upload.wait_for_capacity(0).await?)
    };
    match sent.await {
        Ok(()) => Ok(upload.finish().await.map(drop)?),
        Err(error) => {
            // Parts left behind would be billed; the first error is the one to report.
            upload.abort().await.ok();
            Err(error)
        }
    }
}
