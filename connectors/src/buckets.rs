//! Objects in S3, Google Cloud Storage and Azure Blob Storage. Endpoints and credentials come from each one's variables.

use std::time::Duration;

use object_store::{
    Attribute, Error, ObjectStore, ObjectStoreExt, PutOptions, RetryConfig, aws::AmazonS3Builder,
    azure::MicrosoftAzureBuilder, gcp::GoogleCloudStorageBuilder, path::Path,
};
use wf_proto::{ErrorCode, TaskError, limits, shorten};

/// Each storage's name in a workflow, and its scheme.
pub const SCHEMES: [(&str, &str); 3] = [("s3", "s3"), ("gcs", "gs"), ("azure", "az")];

fn failure(uri: &str, error: &Error) -> TaskError {
    let code = match error {
        Error::NotFound { .. } => return ErrorCode::NotFound.because(format!("there is no {uri}")),
        Error::PermissionDenied { .. } | Error::Unauthenticated { .. } => ErrorCode::Authentication,
        _ => ErrorCode::Transient,
    };
    code.because(format!("{uri}: {}", shorten(&error.to_string(), 500)))
}

fn open(uri: &str) -> Result<(Box<dyn ObjectStore>, Path), TaskError> {
    let invalid = |cause: String| ErrorCode::InvalidInput.because(format!("`{uri}`: {cause}"));
    let (scheme, place) = uri.split_once("://").unwrap_or_default();
    let (bucket, key) = place
        .split_once('/')
        .ok_or_else(|| invalid("it needs a bucket and a key, as in BUCKET/KEY".into()))?;
    let retry =
        RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(30), ..RetryConfig::default() };
    let store: Result<Box<dyn ObjectStore>, Error> = match scheme {
        "s3" => AmazonS3Builder::from_env()
            .with_bucket_name(bucket)
            .with_retry(retry)
            .build()
            .map(|store| Box::new(store) as _),
        "gs" => GoogleCloudStorageBuilder::from_env()
            .with_bucket_name(bucket)
            .with_retry(retry)
            .build()
            .map(|store| Box::new(store) as _),
        "az" => MicrosoftAzureBuilder::from_env()
            .with_container_name(bucket)
            .with_retry(retry)
            .build()
            .map(|store| Box::new(store) as _),
        _ => return Err(invalid("wf reads file, http, https, s3, gs, az and artifact URIs".into())),
    };
    Ok((
        store.map_err(|error| invalid(error.to_string()))?,
        Path::parse(key).map_err(|error| invalid(error.to_string()))?,
    ))
}

/// The object, and its media type if it has one.
pub async fn get(uri: &str) -> Result<(Vec<u8>, Option<String>), TaskError> {
    let (store, path) = open(uri)?;
    let found = store.get(&path).await.map_err(|error| failure(uri, &error))?;
    limits::VALUE_BYTES.check(found.meta.size.try_into().unwrap_or(usize::MAX))?;
    let media_type = found.attributes.get(&Attribute::ContentType).map(|kind| kind.to_string());
    Ok((found.bytes().await.map_err(|error| failure(uri, &error))?.into(), media_type))
}

pub async fn exists(uri: &str) -> Result<bool, TaskError> {
    let (store, path) = open(uri)?;
    match store.head(&path).await {
        Err(Error::NotFound { .. }) => Ok(false),
        found => found.map(|_| true).map_err(|error| failure(uri, &error)),
    }
}

pub async fn put(uri: &str, bytes: Vec<u8>, media_type: &str) -> Result<(), TaskError> {
    let (store, path) = open(uri)?;
    let mut options = PutOptions::default();
    options.attributes.insert(Attribute::ContentType, media_type.to_owned().into());
    store.put_opts(&path, bytes.into(), options).await.map(drop).map_err(|error| failure(uri, &error))
}
