//! `artifact`, read and stored, and `reference`

use std::{io::Write, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use percent_encoding::percent_decode_str;
use wf_backend::{Txn, layout};
use wf_connectors::{
    buckets, pdf,
    web::{self, Call},
};
use wf_proto::{ErrorCode, Hash, Packer, Query, RunId, TaskError, Value, limits, model::Attachment};
use wf_workflow::{data, kinds::Given, plan::Encoding, read_bytes};

use super::{Done, as_text, aside, digest, inputs::Fetch, invalid, missing, outputs::Parcel, unfit};
use crate::attempt::Attempt;

const PDF: &str = "application/pdf";
const BYTES: &str = "application/octet-stream";
/// What both APIs take.
const SEEN_BY_MODELS: [&str; 5] = ["image/png", "image/jpeg", "image/gif", "image/webp", PDF];

fn media_type_of(name: &str) -> &'static str {
    mime_guess::from_path(name.split('?').next().unwrap_or(name).trim_end_matches(".gz"))
        .first_raw()
        .unwrap_or(BYTES)
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn absent<T>(uri: &str) -> Done<T> {
    missing(format!("there is no `{uri}`"))
}

/// Takes the content out of a value that a model is to see, so that a prompt which prints it does not send it twice.
pub fn detach(value: &mut Value) -> Option<Attachment> {
    let Value::Object(fields) = value else { return None };
    let Value::Text(base64) = (fields.get("extract")?.as_str()? == "vision")
        .then(|| std::sync::Arc::make_mut(fields).shift_remove("data"))??
    else {
        return None;
    };
    Some(Attachment { media_type: fields.get("media_type")?.to_string(), base64 })
}

fn present(
    uri: &str,
    mut bytes: Vec<u8>,
    media_type: &str,
    extract: Option<&str>,
) -> Result<Value, TaskError> {
    let refuse = |cause: String| ErrorCode::InvalidInput.because(format!("`{uri}`: {cause}"));
    // A server may have had it unpacked on the way.
    if uri.ends_with(".gz") && extract != Some("raw") && bytes.starts_with(b"\x1f\x8b") {
        bytes = web::gunzip(&bytes).map_err(|error| error.within(format_args!("`{uri}`")))?;
    }
    let text = || as_text(&bytes);
    let extract = match extract {
        Some("text") | None if media_type == PDF => {
            return pdf::text(&bytes).map(Value::from).map_err(refuse);
        }
        Some("text") => {
            return text()
                .map(Value::from)
                .map_err(|cause| refuse(format!("{cause}, or use `extract: raw`")));
        }
        Some("vision") if !SEEN_BY_MODELS.contains(&media_type) => {
            return Err(refuse(format!(
                "a model sees PNG, JPEG, GIF, WebP and PDF, and this is {media_type}; set `media_type` if that is wrong"
            )));
        }
        Some(extract) => extract,
        None if SEEN_BY_MODELS.contains(&media_type) => "vision",
        None if let Ok(text) = text() => return Ok(text.into()),
        None => "raw",
    };
    Ok(Value::object([
        ("uri", uri.into()),
        ("media_type", media_type.into()),
        ("size", bytes.len().into()),
        ("checksum", Hash::of(&bytes).as_str().into()),
        ("extract", extract.into()),
        ("data", BASE64_STANDARD.encode(&bytes).into()),
    ]))
}

impl Attempt<'_> {
    /// The content, and the media type if its source tells one.
    async fn load(&self, uri: &str, is_raw: bool) -> Done<(Vec<u8>, Option<String>)> {
        match uri.split_once("://").unwrap_or(("file", uri)) {
            ("file", path) if !self.site.folder.join(decoded(path)).exists() => absent(uri),
            ("file", path) => Ok((
                read_bytes(&self.site.folder.join(decoded(path)), &limits::VALUE_BYTES)
                    .or_else(|cause| invalid(format!("`{uri}`: {cause}")))?,
                None,
            )),
            ("artifact", name) => {
                let (name, backend) = (decoded(name), &self.worker.backend);
                let of_other =
                    name.split_once('/').and_then(|(run, path)| Some((run.parse::<RunId>().ok()?, path)));
                for (run, path) in [(self.run.clone(), &*name)].into_iter().chain(of_other) {
                    let table = layout::artifacts(&run);
                    if let Some((chunks, media_type)) =
                        self.stored(|| backend.store.get::<(Vec<Hash>, String)>(&table, path)).await?
                    {
                        return Ok((backend.values.joined(&chunks).await?, Some(media_type)));
                    }
                }
                absent(uri)
            }
            ("http" | "https", _) => {
                let answer = self.try_call(&digest(&uri), None, true, Call::new("GET", uri).send()).await?;
                let (media_type, text) = (answer.media_type(), answer.text().filter(|_| !is_raw));
                let text = text.filter(|_| media_type.as_ref().is_some_and(|kind| kind.starts_with("text/")));
                Ok((text.map_or(answer.bytes, String::into_bytes), media_type))
            }
            _ => Ok(self.in_time(Box::pin(buckets::get(&decoded(uri)))).await??),
        }
    }

    async fn fetch_artifact(&self, uri: &str, given: &Given) -> Done {
        let (bytes, told) = self.load(uri, given.text("extract") == "raw").await?;
        let told = told.filter(|kind| !kind.ends_with("octet-stream") && kind != "application/gzip");
        let media_type = given
            .maybe("media_type")
            .map(str::to_owned)
            .or(told)
            .unwrap_or_else(|| media_type_of(uri).into());
        let (uri, extract) = (uri.to_owned(), given.maybe("extract").map(str::to_owned));
        Ok(self.log.mask().value(aside(move || present(&uri, bytes, &media_type, extract.as_deref())).await?))
    }

    pub(super) async fn read_artifact(&self, Fetch { input, given, .. }: &Fetch<'_>) -> Done {
        let uri = given.text("uri");
        if self.plan.mocks.is_some()
            && uri.split_once("://").is_some_and(|(scheme, _)| !["file", "artifact"].contains(&scheme))
        {
            return Err(self.unmocked(input).into());
        }
        let Some(key) = given.maybe("cache_key") else { return self.fetch_artifact(uri, given).await };
        let key = format!("artifact {} {key}", given.text("extract"));
        let keeping = Given(Value::object([("tags", "artifact".into())]));
        self.entry_or(&key, &keeping, Box::pin(self.fetch_artifact(uri, given))).await
    }

    fn content_of(
        &self,
        Parcel { output, given, value, is_untouched, .. }: &Parcel<'_>,
    ) -> Done<(Vec<u8>, bool)> {
        let is_local = given.maybe("storage").is_none_or(|storage| storage == "local");
        let own = self
            .locate(given.text("path"))
            .ok()
            .filter(|own| is_local && output.source.is_none() && own.on_disk.is_file());
        match (given.maybe("from"), own) {
            (Some(from), _) => Ok((self.read_left(&self.locate(from)?)?, false)),
            (_, Some(own)) if !is_untouched || value.as_str() == Some("") || *value == Value::object([]) => {
                Ok((self.read_left(&own)?, true))
            }
            _ if output.source.is_none() && value.as_str() == Some("") => {
                unfit(format!("the task left no file `{}`, and printed nothing", given.text("path")))
            }
            _ => {
                let encoding = if given.maybe("encoding").is_none_or(|name| name == "utf-8") {
                    Encoding::Text
                } else {
                    Encoding::Base64
                };
                Ok((
                    data::to_file(value, Path::new(given.text("path").trim_end_matches(".gz")), encoding)
                        .or_else(unfit)?,
                    false,
                ))
            }
        }
    }

    pub(super) async fn store_artifact(
        &self,
        parcel @ Parcel { given, key, .. }: &Parcel<'_>,
        packer: &mut Packer,
    ) -> Done {
        let ((mut bytes, is_own), mut path) = (self.content_of(parcel)?, given.text("path").to_owned());
        let media_type = given.maybe("media_type").unwrap_or(media_type_of(&path)).to_owned();
        if let Some(most) = given.count("max_size").filter(|most| bytes.len() > *most) {
            return unfit(format!("it has {} bytes, and `max_size` allows {most}", bytes.len()));
        } else if self.log.mask().occurs_in(&bytes) {
            return unfit("it holds a secret, which never leaves its worker");
        }
        let compresses = given.flag("compress", false);
        if compresses {
            path += if path.ends_with(".gz") { "" } else { ".gz" };
            let packing = move || {
                let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
                encoder
                    .write_all(&bytes)
                    .and_then(|()| encoder.finish())
                    .map_err(|error| ErrorCode::Execution.because(error.to_string()))
            };
            bytes = aside(packing).await?;
        }
        let scheme = buckets::SCHEMES
            .iter()
            .find(|(storage, _)| *storage == given.text("storage"))
            .map(|(_, scheme)| scheme);
        // A later task may store another under this path.
        let checksum = Hash::of(&bytes);
        let version = format!("{}/{path}", &checksum.as_str()[..12]);
        let uri = match scheme {
            Some(scheme) => {
                format!("{scheme}://{}", path.strip_prefix(&format!("{scheme}://")).unwrap_or(&path))
            }
            None => format!("artifact://{}/{version}", self.run),
        };
        let value = Value::object([
            ("uri", uri.as_str().into()),
            ("path", path.as_str().into()),
            ("media_type", media_type.as_str().into()),
            ("size", bytes.len().into()),
            ("checksum", checksum.as_str().into()),
            ("compressed", compresses.into()),
        ]);
        let overwrites = given.flag("overwrite", false);
        if scheme.is_some() {
            let uploading = async {
                self.claim_object(&uri, overwrites).await?;
                self.in_time(Box::pin(buckets::put(
                    &uri,
                    bytes,
                    if compresses { "application/gzip" } else { &media_type },
                )))
                .await??;
                Ok(value)
            };
            return self.once(key, uploading).await;
        }
        let (target, is_as_left) = (self.locate(&path)?, is_own && !compresses);
        if !is_as_left {
            self.claim_files(vec![(&target, overwrites || is_own)]).await?;
            target.write(&bytes, None)?;
        }
        self.declare(&target, &bytes, overwrites || is_own, packer)?;
        let (mut txn, mut pieces) = (Txn::default(), Packer::default());
        let stored = (pieces.pack_file(&bytes), media_type);
        [path, version].iter().for_each(|name| txn.put(&layout::artifacts(self.run), name, &stored));
        txn.add_packed(self.run, pieces);
        self.keep_with(key, &value, txn).await?;
        Ok(value)
    }

    /// As a file, an object that the run has not written is not replaced unasked.
    async fn claim_object(&self, uri: &str, overwrites: bool) -> Done<()> {
        let (table, store, mut intent) =
            (layout::written(self.run), &self.worker.backend.store, Txn::default());
        if !overwrites
            && self.stored(|| store.get::<()>(&table, uri)).await?.is_none()
            && self.in_time(Box::pin(buckets::exists(uri))).await??
        {
            return invalid(format!(
                "{uri} exists, and this run has not written it; remove it, or add `overwrite: true`"
            ));
        }
        intent.put(&table, uri, &());
        Ok(self.stored(|| store.commit(intent.clone())).await.map(drop)?)
    }

    pub(super) async fn reference(&self, Parcel { given, value, .. }: &Parcel<'_>) -> Done {
        let (target, named) = (
            given.text("target"),
            given.maybe("uri_pattern").map_or_else(|| value.to_string(), str::to_owned),
        );
        let uri = if named.contains("://") { named } else { format!("{target}://{named}") };
        let place = uri.split_once("://").map_or("", |(_, place)| place);
        match target {
            _ if !given.flag("dereference", false) => {
                Ok(Value::object([("target", target.into()), ("uri", uri.as_str().into())]))
            }
            "cache" => self.fresh_value(&decoded(place), None).await?.map_or_else(|| absent(&uri), Ok),
            "database" => self.referred_rows(place).await,
            _ => self.fetch_artifact(&uri, &Given::default()).await,
        }
    }

    /// `CONNECTION/TABLE?COLUMN=VALUE&…`
    async fn referred_rows(&self, place: &str) -> Done {
        let (path, filters) = place.split_once('?').unwrap_or((place, ""));
        let is_name =
            |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_.".contains(c));
        let filters: Vec<(&str, &str)> = filters
            .split('&')
            .filter(|pair| !pair.is_empty())
            .map(|pair| pair.split_once('=').unwrap_or_default())
            .collect();
        let Some((connection, table)) = path
            .rsplit_once('/')
            .filter(|(_, table)| is_name(table) && filters.iter().all(|(column, _)| is_name(column)))
        else {
            return invalid("a reference to rows looks like `CONNECTION/TABLE?COLUMN=VALUE`");
        };
        let mut query = Query::new(format!("SELECT * FROM {table}"));
        for (index, (column, value)) in filters.into_iter().enumerate() {
            query.write(&format!(" {} {column} = ", if index == 0 { "WHERE" } else { "AND" }));
            query.bind(decoded(value).into());
        }
        Ok(self.log.mask().value(self.rows_of(connection, &query, &Given::default()).await?))
    }
}
