//! A project's files, stored by content hash for workers that have no copy of it.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs::File,
    io::Read,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use wf_backend::{Backend, files::holds_secrets};
use wf_proto::{Blob, CHUNK_BYTES, NodeId, Object, Snapshot, SnapshotEntry, Value, codec, limits};
use wf_workflow::{
    Plan, Template,
    kinds::Setting,
    library::thoughts,
    matching_files, normalize,
    plan::{Connection, Input, ROOT, Source},
};

use crate::{Error, Result, project::STATE_DIR, repository};

/// Uploads what the store lacks of the project, and returns the snapshot as a blob yet to be stored.
pub async fn take(backend: &Backend, root: &Path, plan: &Plan, rows: &[Object]) -> Result<Blob> {
    let mut entries = walk(root, root)?;
    for start in searched_paths(plan, rows) {
        if !entries.contains_key(&start)
            && start != Path::new("")
            && root.join(&start).exists()
            && !holds_secrets(&root.join(&start))
        {
            entries.extend(start.parent().into_iter().flat_map(folders));
            entries.extend(walk(root, &root.join(start))?);
        }
    }
    for (node, graph) in plan.nodes.iter().filter_map(|node| Some((node, node.graph()?))) {
        if graph.folder.is_absolute() {
            return Err(Error::Usage(format!(
                "{}: workers cannot run a workflow in {}: {}",
                node.place,
                graph.folder.display(),
                outside(root)
            )));
        }
        entries.extend(folders(&graph.folder));
    }
    if let Some(requirements) = &plan.requirements {
        entries.extend(
            requirements
                .parent()
                .into_iter()
                .flat_map(folders)
                .chain([(requirements.clone(), unread_file())]),
        );
    }
    if plan.nodes.iter().any(|node| node.prompt().is_some_and(|prompt| prompt.agency.is_some())) {
        for thought in
            thoughts::all(root).into_iter().filter(|thought| !root.join(&thought.path).is_symlink())
        {
            entries.extend(thought.path.parent().into_iter().flat_map(folders));
            entries.insert(thought.path, unread_file());
        }
    }
    entries.extend(named_by_inputs(root, plan, rows)?);
    let history =
        if plan.uses_git() { repository::files(root, &entries).map_err(Error::Usage)? } else { None };
    for (path, source) in history.iter().flat_map(|(sources, _)| sources) {
        entries.extend(path.parent().into_iter().flat_map(folders));
        entries.insert(path.clone(), if source.is_dir() { SnapshotEntry::Folder } else { unread_file() });
    }
    let source = |path: &Path| {
        history
            .as_ref()
            .and_then(|(sources, _)| sources.get(path).cloned())
            .unwrap_or_else(|| root.join(path))
    };
    let files = entries.iter().filter(|(_, entry)| matches!(entry, SnapshotEntry::File { .. }));
    let size: u64 =
        files.filter_map(|(path, _)| source(path).metadata().ok()).map(|metadata| metadata.len()).sum();
    limits::SNAPSHOT_BYTES.check(size.try_into().unwrap_or(usize::MAX)).map_err(|refusal| {
        Error::Usage(format!(
            "{} holds {} MiB, and {refusal}; or list what tasks do not need in .wfignore",
            root.display(),
            size >> 20
        ))
    })?;

    let (mut pending, mut pending_bytes, mut seen) = (Vec::new(), 0, HashSet::new());
    for (path, entry) in &mut entries {
        let SnapshotEntry::File { chunks, executable } = entry else { continue };
        let unreadable = |error: std::io::Error| {
            Error::Usage(format!(
                "cannot read {}: {error}; fix that, or list it in .wfignore",
                root.join(path).display()
            ))
        };
        let mut file = File::open(source(path)).map_err(unreadable)?;
        *executable = file.metadata().map_err(unreadable)?.permissions().mode() & 0o100 != 0;
        loop {
            let mut bytes = Vec::new();
            if file.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut bytes).map_err(unreadable)? == 0 {
                break;
            }
            let blob = Blob::new(bytes.into());
            chunks.push(blob.hash.clone());
            if seen.insert(blob.hash.clone()) {
                pending_bytes += blob.bytes.len();
                pending.push(blob);
            }
            if pending_bytes >= CHUNK_BYTES {
                backend.upload(std::mem::take(&mut pending)).await?;
                pending_bytes = 0;
            }
        }
    }
    backend.upload(pending).await?;
    Ok(Blob::new(codec::encode(&Snapshot(entries.into_iter().collect()))))
}

/// Patterns that cannot be read would leave out nothing, and say nothing.
fn check_ignore_file(file: &Path) -> Result<()> {
    let bytes = std::fs::read(file).unwrap_or_default();
    let text = std::str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0'));
    let has_backslash = |line: &str| {
        let mut escaped = line.trim_end_matches('\r').split('\\').skip(1);
        !line.starts_with('#') && escaped.any(|rest| rest.starts_with(char::is_alphanumeric))
    };
    let cause = match text {
        None if bytes.contains(&0) || file.ends_with(".wfignore") => "it is not UTF-8; save it as that",
        Some(text) if text.contains('\r') && !text.contains('\n') => {
            "its lines end with CR alone; save it with LF or CRLF"
        }
        Some(text) if file.ends_with(".wfignore") && text.lines().any(has_backslash) => {
            "write `/` between folders, not `\\`"
        }
        _ => return Ok(()),
    };
    Err(Error::Usage(format!("the patterns in {} would not hold: {cause}", file.display())))
}

fn outside(root: &Path) -> String {
    format!("it is outside the project {}; a wf.toml higher up moves the root there", root.display())
}

/// `folder` and those above it.
fn folders(folder: &Path) -> impl Iterator<Item = (PathBuf, SnapshotEntry)> {
    folder
        .ancestors()
        .filter(|folder| *folder != Path::new(""))
        .map(|folder| (folder.to_owned(), SnapshotEntry::Folder))
}

fn unread_file() -> SnapshotEntry {
    SnapshotEntry::File { chunks: Vec::new(), executable: false }
}

/// Where inputs look for files. Such a place counts even if it is ignored, as it does in a run that works in place.
fn searched_paths(plan: &Plan, rows: &[Object]) -> BTreeSet<PathBuf> {
    let mut paths = BTreeSet::new();
    for (id, node) in plan.nodes.iter().enumerate() {
        for used in node.input_kinds() {
            let Some(Setting::SourcePath(path)) = used.get("path") else { continue };
            let named = rows.iter().filter_map(|row| path.source_path(&with_parameters(row)).ok());
            let inside = named
                .filter(|path| !path.starts_with('/'))
                .filter_map(|path| normalize(&plan.folder(id).join(path)));
            paths.extend(inside.filter(|path| path.iter().all(|part| part != ".git" && part != ".wf")));
        }
    }
    paths
}

fn with_parameters(row: &Object) -> Value {
    Value::object([("parameters", row.clone().into())])
}

fn walk(root: &Path, start: &Path) -> Result<BTreeMap<PathBuf, SnapshotEntry>> {
    let mut walker = ignore::WalkBuilder::new(start);
    let is_inside_repository = root.ancestors().skip(1).any(|folder| folder.join(".git").exists());
    walker.hidden(false).ignore(false).require_git(false).add_custom_ignore_filename(".wfignore");
    walker.parents(start != root || (is_inside_repository && !root.join(".git").exists())).filter_entry(
        |entry| {
            let (path, name) = (entry.path(), entry.file_name());
            // A virtual environment works only where it was made.
            let is_local = name == ".git"
                || name == "__pycache__"
                || path.ends_with(STATE_DIR)
                || path.join("pyvenv.cfg").exists();
            !is_local && !holds_secrets(path)
        },
    );
    let mut entries = BTreeMap::new();
    for entry in walker.build().skip(usize::from(start == root)) {
        let entry = entry.map_err(|error| {
            Error::Usage(format!("cannot read the project: {error}; fix that, or list it in .wfignore"))
        })?;
        let (Some(kind), Ok(path)) = (entry.file_type(), entry.path().strip_prefix(root)) else { continue };
        let kept = if kind.is_symlink() {
            entry.path().read_link().ok().map(SnapshotEntry::Link)
        } else if kind.is_dir() {
            Some(SnapshotEntry::Folder)
        } else {
            if entry.file_name() == ".wfignore" || entry.file_name() == ".gitignore" {
                check_ignore_file(entry.path())?;
            }
            kind.is_file().then(unread_file)
        };
        entries.extend(kept.filter(|_| path.to_str().is_some()).map(|kept| (path.to_owned(), kept)));
    }
    Ok(entries)
}

/// The files that inputs and `watch` triggers name, ignored or not, with their folders.
fn named_by_inputs(root: &Path, plan: &Plan, rows: &[Object]) -> Result<BTreeMap<PathBuf, SnapshotEntry>> {
    let mut entries = BTreeMap::new();
    for (id, node) in plan.nodes.iter().enumerate() {
        let sources = node
            .inputs
            .iter()
            .flat_map(Input::and_inner)
            .filter_map(|input| if let Source::File(file) = &input.source { Some(file) } else { None });
        // A nested workflow's parameters are not known yet.
        let known = if plan.graph_around(id).0 == ROOT { rows } else { &[Object::new()] };
        let patterns = sources.flat_map(|file| {
            known.iter().filter_map(|row| {
                file.path.source_path(&with_parameters(row)).ok().or_else(|| as_glob(&file.path))
            })
        });
        let kinds = node
            .input_kinds()
            .map(|used| &used.settings)
            .chain(node.outputs.iter().filter_map(|output| Some(&output.kind.as_ref()?.settings)));
        let of_kinds = kinds.flat_map(|used| {
            known.iter().filter_map(|row| named_by_kind(root, plan, id, used, &with_parameters(row)))
        });
        let triggers = plan.root().triggers.iter().filter(|_| id == ROOT);
        let watched = triggers.flat_map(|trigger| trigger.on.watched()).cloned();
        for pattern in patterns.chain(of_kinds).chain(watched).collect::<BTreeSet<_>>() {
            if root
                .join(plan.folder(id))
                .join(format!("{pattern}-wal"))
                .metadata()
                .is_ok_and(|log| log.len() > 0)
            {
                return Err(Error::Usage(format!(
                    "{}: `{pattern}` is open in another program, so workers would get only a part of it; close that first",
                    node.place
                )));
            }
            let refuse = |cause: &str| {
                Error::Usage(format!("{}: workers cannot read `{pattern}`: {cause}", node.place))
            };
            // An absolute path means the worker's own file.
            let files = matching_files(&root.join(plan.folder(id)), &pattern)
                .unwrap_or_default()
                .into_iter()
                .filter(|file| file.is_relative());
            for file in files {
                let path = normalize(&plan.folder(id).join(file)).ok_or_else(|| refuse(&outside(root)))?;
                if holds_secrets(&root.join(&path)) {
                    return Err(refuse(
                        "a .env file, or a wf.toml with service URLs, never leaves this machine; set the variables on the workers",
                    ));
                }
                entries.extend(path.parent().into_iter().flat_map(folders));
                entries.insert(path, unread_file());
            }
        }
    }
    Ok(entries)
}

/// The local artifact or SQLite file that a kind's settings name, from the workflow's folder.
fn named_by_kind(root: &Path, plan: &Plan, id: NodeId, used: &Setting, context: &Value) -> Option<String> {
    if let Some(Setting::Url(uri)) = used.get("uri").filter(|_| used.get("server").is_none()) {
        let uri = uri.render(context).ok().or_else(|| as_glob(uri))?;
        return Some(uri.trim_start_matches("file://").to_owned()).filter(|path| !path.contains("://"));
    }
    let name = used.templated("connection")?.required(context).ok()?.to_string();
    let Some(connection) = plan.connections.get(&name) else {
        return Connection::sqlite_file(&name).map(str::to_owned);
    };
    let file = Connection::sqlite_file(connection.url.as_deref()?)
        .filter(|file| root.join(file).starts_with(root) && !file.starts_with('/'))?;
    Some("../".repeat(plan.folder(id).iter().count()) + file)
}

/// `data/{{ item }}.txt` may name any of `data/*.txt`. A path that starts with a value could name anything.
fn as_glob(path: &Template) -> Option<String> {
    let mut parts = path.source().split("{{");
    let start = parts
        .next()
        .filter(|start| start.trim_start_matches("./").contains('/') && !start.starts_with(".."))?;
    parts.try_fold(start.to_owned(), |glob, part| {
        Some(format!("{}*{}", glob.trim_end_matches('*'), part.split_once("}}")?.1))
    })
}
