//! `file_tree`, `code_search` and `ast_query`. They pass over what git ignores, and over `.git` and `.env`.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use globset::{GlobBuilder, GlobSet};
use grep_regex::RegexMatcherBuilder;
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, sinks::Bytes};
use ignore::{WalkBuilder, WalkState};
use wf_connectors::syntax::SyntaxQuery;
use wf_proto::{ErrorCode, Hash, TaskError, Value, limits};
use wf_workflow::{
    kinds::{Given, InputKind},
    plan::Node,
};

use super::{Done, as_text, aside, inputs::Fetch, invalid, only, texts, vectors};
use crate::{attempt::Attempt, locked, process::command_in, shell::Captured, tools::Confines};

const SEMANTIC_CHUNK: usize = 1000;
const SEMANTIC_LIMIT: usize = 10;

/// The files under a folder that some globs select.
pub struct Tree {
    walker: WalkBuilder,
    start: PathBuf,
    /// `start`, as the workflow has named it.
    shown: PathBuf,
    include: GlobSet,
    exclude: GlobSet,
}

/// With `is_loose`, a pattern without a `/` is for a name at any depth.
pub fn glob_set(patterns: &[&str], is_loose: bool) -> Result<GlobSet, TaskError> {
    let glob = |pattern: &&str| {
        let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
        let depth = if is_loose && !pattern.contains('/') { "**/" } else { "" };
        GlobBuilder::new(&format!("{depth}{pattern}")).literal_separator(true).build()
    };
    let set = patterns.iter().map(glob).collect::<Result<Vec<_>, _>>().and_then(GlobSet::new);
    set.map_err(|error| ErrorCode::InvalidInput.because(error.to_string()))
}

fn text_of(file: &Path) -> Option<String> {
    as_text(&wf_workflow::read_bytes(file, &limits::VALUE_BYTES).ok()?).ok()
}

impl Tree {
    /// Calls `visit` on all cores, with each file and its name in the workflow. Returns what it gives, by those names.
    fn gather<S>(
        &self,
        state: impl Fn() -> S + Sync,
        visit: impl Fn(&mut S, &Path, &str) -> Vec<Value> + Sync,
    ) -> Result<Vec<Value>, TaskError>
    where
        S: Send,
    {
        let (found, bytes) = (Mutex::new(Vec::new()), AtomicUsize::new(0));
        self.walker.build_parallel().run(|| {
            let (mut state, found, bytes, visit) = (state(), &found, &bytes, &visit);
            Box::new(move |entry| {
                let Ok(entry) = entry else { return WalkState::Continue };
                let inner = entry.path().strip_prefix(&self.start).unwrap_or(entry.path());
                let name = if entry.depth() == 0 { self.shown.clone() } else { self.shown.join(inner) };
                let is_in = |globs: &GlobSet| globs.is_match(inner) || globs.is_match(&name);
                if entry.depth() > 0 && is_in(&self.exclude) {
                    return WalkState::Skip;
                } else if !entry.file_type().is_some_and(|kind| kind.is_file())
                    || !(self.include.is_empty() || is_in(&self.include))
                {
                    return WalkState::Continue;
                }
                let name = name.to_string_lossy();
                let values = visit(&mut state, entry.path(), &name);
                if values.is_empty() {
                    return WalkState::Continue;
                }
                let size = values.iter().map(Value::footprint).sum::<usize>() / 2;
                locked(found).push((name.into_owned(), values));
                if bytes.fetch_add(size, Ordering::Relaxed) > limits::VALUE_BYTES.get() {
                    WalkState::Quit
                } else {
                    WalkState::Continue
                }
            })
        });
        limits::VALUE_BYTES.check(bytes.into_inner())?;
        let mut found = std::mem::take(&mut *locked(&found));
        found.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Ok(found.into_iter().flat_map(|(_, values)| values).collect())
    }
}

/// A match that spans the lines `first..=last` of `file`, with `around` lines on each side.
fn hit(
    path: &str,
    (first, last): (usize, usize),
    text: &str,
    lines: &[&str],
    around: usize,
) -> Vec<(&'static str, Value)> {
    let part = |range: std::ops::Range<usize>| texts(lines.iter().take(range.end).skip(range.start).copied());
    let context = [
        ("before", part((first - 1).saturating_sub(around)..first - 1)),
        ("after", part(last..last.saturating_add(around))),
    ];
    let own = [("path", path.into()), ("line", first.into()), ("text", text.into())];
    own.into_iter().chain(context.into_iter().filter(|_| around > 0)).collect()
}

/// Before the run, for the queries that are known.
pub fn check_query(node: &Node) -> Result<(), TaskError> {
    let queries = node
        .input_kinds()
        .filter(|used| used.kind == InputKind::AstQuery && !used.may_be("tool", "flowspace"));
    let known = queries.filter_map(|used| used.fixed("language").zip(used.fixed("query")));
    known
        .into_iter()
        .try_for_each(|(language, query)| {
            SyntaxQuery::new(&language.to_string(), &query.to_string()).map(drop)
        })
        .map_err(|cause| ErrorCode::InvalidInput.because(cause))
}

impl Attempt<'_> {
    fn tree(&self, given: &Given, include: GlobSet) -> Done<Tree> {
        let typed = given.maybe("path").unwrap_or(".");
        let start = self.site.folder.join(typed).canonicalize();
        let start = start.map_err(|_| ErrorCode::NotFound.because(format!("there is no `{typed}`")))?;
        let mut walker = Confines::of(self).walker(&start, true);
        walker.max_depth(given.count("max_depth"));
        let shown =
            Path::new(typed).components().filter(|part| *part != std::path::Component::CurDir).collect();
        Ok(Tree { walker, start, shown, include, exclude: glob_set(&given.texts("exclude"), true)? })
    }

    pub(super) async fn file_tree(&self, given: &Given) -> Done {
        let (tree, has_content) = (
            self.tree(given, glob_set(&given.texts("pattern"), false)?)?,
            given.flag("include_content", false),
        );
        let describe = move |(): &mut (), file: &Path, name: &str| {
            let about =
                [("path", name.into()), ("size", file.metadata().map_or(0, |about| about.len()).into())];
            vec![Value::object(
                about.into_iter().chain(has_content.then(|| ("content", text_of(file).into()))),
            )]
        };
        let files = self.in_time(aside(move || tree.gather(|| (), describe))).await??;
        match given.count("max_files").filter(|most| files.len() > *most) {
            Some(most) => Err(ErrorCode::Limit
                .because(format!("there are {} files, and `max_files` allows {most}", files.len()))
                .into()),
            None => Ok(files.into()),
        }
    }

    pub(super) async fn code_search(&self, fetch @ Fetch { given, .. }: &Fetch<'_>) -> Done {
        let tree = self.tree(given, glob_set(&given.texts("include"), true)?)?;
        let (limit, around) =
            (given.count("limit").unwrap_or(usize::MAX), given.count("context_lines").unwrap_or(0));
        if given.text("mode") == "semantic" {
            return self.search_by_meaning(fetch, tree, around).await;
        }
        let matcher = RegexMatcherBuilder::new()
            .fixed_strings(given.text("mode") != "regex")
            .multi_line(true)
            .crlf(true)
            .line_terminator(Some(b'\n'))
            .build(given.text("query"));
        let matcher = matcher
            .or_else(|error| invalid(format!("`query` cannot be searched for, line by line: {error}")))?;
        let searcher = || SearcherBuilder::new().binary_detection(BinaryDetection::quit(0)).build();
        let search = move |searcher: &mut Searcher, file: &Path, name: &str| {
            let mut found = Vec::new();
            let take = Bytes(|line, bytes| {
                found.push((
                    line as usize,
                    String::from_utf8_lossy(bytes).trim_end_matches(['\r', '\n']).to_owned(),
                ));
                Ok(found.len() < limit)
            });
            _ = searcher.search_path(&matcher, file, take);
            let whole = if around > 0 && !found.is_empty() {
                std::fs::read(file).unwrap_or_default()
            } else {
                Vec::new()
            };
            let whole = String::from_utf8_lossy(&whole);
            let lines: Vec<&str> = whole.trim_start_matches('\u{feff}').lines().collect();
            found
                .iter()
                .map(|(line, text)| Value::object(hit(name, (*line, *line), text, &lines, around)))
                .collect()
        };
        Ok(self
            .in_time(aside(move || tree.gather(searcher, search)))
            .await??
            .into_iter()
            .take(limit)
            .collect())
    }

    /// Pieces are embedded once for all searches, by their content.
    async fn search_by_meaning(
        &self,
        Fetch { given, input, .. }: &Fetch<'_>,
        tree: Tree,
        around: usize,
    ) -> Done {
        if self.plan.mocks.is_some() {
            return Err(self.unmocked(input).into());
        }
        let (model, model_name) = self.embedding_model(given.maybe("embedding_model"), None)?;
        let cut = move |(): &mut (), file: &Path, name: &str| {
            let text = text_of(file).unwrap_or_default();
            let lines: Vec<&str> = text.lines().collect();
            vectors::split(&text, SEMANTIC_CHUNK)
                .into_iter()
                .map(|(piece, first, last)| Value::object(hit(name, (first, last), piece, &lines, around)))
                .collect()
        };
        let pieces =
            self.log.mask().value(self.in_time(aside(move || tree.gather(|| (), cut))).await??.into());
        let mut places: HashMap<String, Vec<usize>> = HashMap::new();
        let mut documents = vectors::Documents::new();
        for (index, text) in pieces.items().iter().map(|piece| piece.at("text").to_string()).enumerate() {
            let source = Hash::of(text.as_bytes()).to_string();
            places.entry(source.clone()).or_default().push(index);
            documents.insert(source, vec![(text, Value::Null)]);
        }
        let name = format!("code_search:{model}");
        self.upsert(&name, Some(&model_name), documents).await?;
        let Some(store) = self.vector_store(&name).await? else { return Ok(Vec::new().into()) };
        let (query, index) =
            (self.embed_query(&model, &store, given.text("query")).await?, self.index(&name, &store).await?);
        let most = given.count("limit").unwrap_or(SEMANTIC_LIMIT);
        let scored = index
            .nearest(&query, most, |source, _| places.get(source).into_iter().flatten().copied())
            .into_iter()
            .map(|(score, place, _)| {
                let fields = pieces.items()[place].fields().map(|(name, value)| (&**name, value.clone()));
                Value::object(fields.chain([("score", vectors::rounded(score).into())]))
            });
        Ok(scored.collect())
    }

    pub(super) async fn ast_query(&self, given: &Given) -> Done {
        let mut include = given.texts_or("include", &["node_id", "source", "location"]);
        include.push("captures");
        let found = if given.text("tool") == "flowspace" {
            let found = self.ask_flowspace(given).await?;
            if given.value("include").is_none() || found.as_list().is_none() {
                return Ok(found);
            }
            found.items().to_vec()
        } else {
            let (query, tree) = (
                SyntaxQuery::new(given.text("language"), given.text("query")).or_else(invalid)?,
                self.tree(given, GlobSet::empty())?,
            );
            let search = move |(): &mut (), file: &Path, name: &str| {
                query
                    .is_for(name)
                    .then(|| text_of(file))
                    .flatten()
                    .map(|source| query.matches(name, &source))
                    .unwrap_or_default()
            };
            self.in_time(aside(move || tree.gather(|| (), search))).await??
        };
        Ok(found
            .iter()
            .map(|node| only(&include, node.fields().map(|(name, value)| (&**name, value.clone()))))
            .collect())
    }

    async fn ask_flowspace(&self, given: &Given) -> Done {
        if !crate::prompt::is_on_path("flowspace") {
            return invalid(
                "`flowspace` is not installed where this task runs; install it, or use `tool: treesitter`",
            );
        }
        let words = ["flowspace", "tree", "--json", "--", given.text("query")].map(str::to_owned);
        let (command, mut captured) =
            (command_in(&self.site.folder.join(given.text("path")), &words), Captured::default());
        let status = Box::pin(self.run_process(command, None, None, &mut captured)).await?;
        let printed = captured.stdout_after(status)?;
        Ok(Value::from_json(printed.as_bytes()).unwrap_or_else(|_| printed.trim_end().into()))
    }
}
