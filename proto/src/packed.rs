//! Values as they are stored and sent.
//!
//! The scheduler assembles messages and map results from packed values without parsing them.
//! A large part is replaced by the hash of a blob, so it is stored once however many tasks read it.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Hash, Object, TaskError, Value, codec, codec::DecodeError, limits};

/// Values larger than this travel by hash.
const INLINE_BYTES: usize = 4096;
/// So does the scope of a task that reads very many small values.
const MESSAGE_BYTES: usize = 256 << 10;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Packed {
    Json(Bytes),
    /// A blob that holds an encoded `Packed`.
    Blob(Hash),
    List(Vec<Packed>),
    /// Lists, to be joined into one.
    Pages(Vec<Packed>),
    Object(Vec<(Arc<str>, Packed)>),
    /// The outputs of a task that declares none: `result`, and the result's own fields.
    Exposed(Box<Packed>),
    /// Objects, to be joined into one in which later fields win.
    Joined(Vec<Packed>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Blob {
    pub hash: Hash,
    pub bytes: Bytes,
}

impl Blob {
    pub fn new(bytes: Bytes) -> Self {
        Self { hash: Hash::of(&bytes), bytes }
    }
}

impl Default for Packed {
    fn default() -> Self {
        Self::Json(Bytes::from_static(b"null"))
    }
}

impl Packed {
    pub fn inline(value: &Value) -> Self {
        Self::Json(value.to_json().into())
    }

    pub fn object<'a>(fields: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        Self::Object(fields.into_iter().map(|(name, part)| (name.into(), part)).collect())
    }

    /// This object, with one more field.
    #[must_use]
    pub fn with(self, name: &str, field: Self) -> Self {
        Self::Joined(vec![self, Self::object([(name, field)])])
    }

    /// A field that can be had without unpacking.
    pub fn field(&self, name: &str) -> Option<&Self> {
        match self {
            Self::Object(fields) => fields.iter().find(|(key, _)| &**key == name).map(|(_, part)| part),
            Self::Exposed(result) if name == "result" => Some(result),
            Self::Joined(parts) => parts.iter().rev().find_map(|part| part.field(name)),
            _ => None,
        }
    }

    /// About the number of bytes that this takes in a message.
    pub fn size(&self) -> usize {
        8 + match self {
            Self::Json(bytes) => bytes.len(),
            Self::Blob(hash) => hash.as_str().len(),
            Self::List(parts) | Self::Pages(parts) | Self::Joined(parts) => {
                parts.iter().map(Self::size).sum()
            }
            Self::Object(fields) => fields.iter().map(|(name, part)| name.len() + part.size()).sum(),
            Self::Exposed(result) => result.size(),
        }
    }

    /// The blobs that [`Packed::unpack`] asks for, in that order.
    pub fn blobs(&self) -> Vec<Hash> {
        fn collect(packed: &Packed, found: &mut Vec<Hash>) {
            match packed {
                Packed::Json(_) => {}
                Packed::Blob(hash) => found.push(hash.clone()),
                Packed::List(parts) | Packed::Pages(parts) | Packed::Joined(parts) => {
                    parts.iter().for_each(|part| collect(part, found));
                }
                Packed::Object(fields) => fields.iter().for_each(|(_, part)| collect(part, found)),
                Packed::Exposed(result) => collect(result, found),
            }
        }
        let mut found = Vec::new();
        collect(self, &mut found);
        found
    }

    /// `blobs` yields the values of [`Packed::blobs`].
    pub fn unpack(&self, blobs: &mut dyn Iterator<Item = Value>) -> Result<Value, DecodeError> {
        Ok(match self {
            Self::Json(bytes) => {
                Value::from_json(bytes).map_err(|error| DecodeError::Damaged(error.to_string()))?
            }
            Self::Blob(hash) => {
                blobs.next().ok_or_else(|| DecodeError::Damaged(format!("no blob {hash}")))?
            }
            Self::List(parts) => parts.iter().map(|part| part.unpack(blobs)).collect::<Result<_, _>>()?,
            Self::Pages(pages) => {
                let mut items = Vec::new();
                for page in pages {
                    items.extend_from_slice(page.unpack(blobs)?.as_list().unwrap_or_default());
                }
                items.into()
            }
            Self::Object(fields) => {
                let fields = fields.iter().map(|(name, part)| Ok((name.clone(), part.unpack(blobs)?)));
                fields.collect::<Result<Object, DecodeError>>()?.into()
            }
            Self::Joined(parts) => {
                let mut fields = Object::new();
                for part in parts {
                    fields.extend(part.unpack(blobs)?.as_object().cloned().unwrap_or_default());
                }
                fields.into()
            }
            Self::Exposed(result) => {
                let result = result.unpack(blobs)?;
                let mut outputs = result.as_object().cloned().unwrap_or_default();
                outputs.insert("result".into(), result);
                outputs.into()
            }
        })
    }
}

/// The depth at which JSON parsing stops, less what wf wraps around a value.
pub const MOST_DEPTH: usize = 120;

fn nests_beyond(value: &Value, depth: usize) -> bool {
    match value {
        Value::List(items) => depth == 0 || items.iter().any(|item| nests_beyond(item, depth - 1)),
        Value::Object(fields) => depth == 0 || fields.values().any(|field| nests_beyond(field, depth - 1)),
        _ => false,
    }
}

/// Packs values, and collects what must be committed with them.
#[derive(Debug, Default)]
pub struct Packer {
    pub blobs: Vec<Blob>,
    /// Values to mask wherever the run is shown.
    pub sensitive: Vec<Value>,
}

impl Packer {
    /// A file's content, in pieces.
    pub fn pack_file(&mut self, bytes: &[u8]) -> Vec<Hash> {
        bytes
            .chunks(crate::CHUNK_BYTES)
            .map(|chunk| self.blobs.push_mut(Blob::new(chunk.to_vec().into())).hash.clone())
            .collect()
    }

    pub fn pack(&mut self, value: &Value) -> Result<Packed, TaskError> {
        let json = value.to_json();
        limits::VALUE_BYTES.check(json.len())?;
        if json.len() > 2 * MOST_DEPTH && nests_beyond(value, MOST_DEPTH) {
            return Err(
                crate::ErrorCode::Limit.because(format!("a value nests more than {MOST_DEPTH} levels deep"))
            );
        }
        Ok(self.shrink(Packed::Json(json.into())))
    }

    pub fn pack_fields<'a>(
        &mut self,
        fields: impl IntoIterator<Item = (&'a Arc<str>, &'a Value)>,
    ) -> Result<Packed, TaskError> {
        let fields = fields.into_iter().map(|(name, value)| Ok((name.clone(), self.pack(value)?)));
        Ok(Packed::Object(fields.collect::<Result<_, TaskError>>()?))
    }

    pub fn fit_message(&mut self, scope: Packed) -> Packed {
        if scope.size() > MESSAGE_BYTES { self.shrink(scope) } else { scope }
    }

    /// Moves `packed` into a blob if it is large.
    pub fn shrink(&mut self, packed: Packed) -> Packed {
        if packed.size() <= INLINE_BYTES {
            return packed;
        }
        let blob = Blob::new(codec::encode(&packed));
        let hash = blob.hash.clone();
        self.blobs.push(blob);
        Packed::Blob(hash)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_value_travels_by_hash_and_comes_back_whole() {
        let large = Value::from("x".repeat(10_000));
        let mut packer = Packer::default();
        let packed = Packed::List(vec![packer.pack(&1_u64.into()).unwrap(), packer.pack(&large).unwrap()]);
        assert!(packed.size() < 200);
        assert_eq!(packed.blobs(), [packer.blobs[0].hash.clone()]);

        let stored: Packed = codec::decode(&packer.blobs[0].bytes).unwrap();
        let loaded = stored.unpack(&mut std::iter::empty()).unwrap();
        let value = packed.unpack(&mut std::iter::once(loaded)).unwrap();
        assert_eq!(value, Value::from(vec![1_u64.into(), large]));
    }

    #[test]
    fn a_result_field_named_result_does_not_hide_the_result() {
        let packed = Packed::Exposed(Box::new(Packed::Json(r#"{"result":1,"n":2}"#.into())));
        let outputs = packed.unpack(&mut std::iter::empty()).unwrap();
        assert_eq!(outputs.to_json(), r#"{"result":{"result":1,"n":2},"n":2}"#);
    }
}
