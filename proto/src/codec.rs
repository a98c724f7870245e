//! The one encoding of everything stored or sent: a version byte, then MessagePack with named fields.

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

pub const FORMAT_VERSION: u8 = 1;

#[derive(Debug, Clone, thiserror::Error)]
pub enum DecodeError {
    #[error("it has format {0}, and this wf reads format {FORMAT_VERSION}; upgrade wf")]
    Version(u8),
    #[error("it is damaged ({0})")]
    Damaged(String),
    #[error("it is in a bucket; set WF_BLOB_URL here as on the other processes")]
    Elsewhere,
}

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Bytes {
    let mut bytes = Vec::with_capacity(256);
    bytes.push(FORMAT_VERSION);
    rmp_serde::encode::write_named(&mut bytes, value).expect("wf's own types encode into memory");
    bytes.into()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    match bytes.split_first() {
        Some((&FORMAT_VERSION, body)) => {
            rmp_serde::from_slice(body).map_err(|error| DecodeError::Damaged(error.to_string()))
        }
        Some((&version, _)) => Err(DecodeError::Version(version)),
        None => Err(DecodeError::Damaged("empty".into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_format_asks_for_an_upgrade() {
        let mut bytes = encode("text").to_vec();
        assert_eq!(decode::<String>(&bytes).unwrap(), "text");
        bytes[0] += 1;
        let error = decode::<String>(&bytes).unwrap_err();
        assert!(error.to_string().contains("upgrade wf"), "{error}");
    }
}
