//! Python functions, in warm processes.
//!
//! A plain function has a process to itself while it runs, so its crash or hang touches no other call.
//! Calls of one async function share a process; if that dies, each of them runs again in one of its own.
//! `shim.py` is the other side, and describes the protocol.

mod environments;
mod frames;
mod large;
mod pool;
mod process;
mod yields;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use serde::Deserialize;
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
};
use wf_proto::{ErrorCode, TaskError, Value};
use wf_workflow::plan::Function;

pub use self::environments::{Environment, Environments};
use self::{
    large::LargeArguments,
    pool::{Input, Pool},
};
use crate::{attempt::Attempt, log::TaskLog, process::Guardian};

pub struct Python {
    program: PathBuf,
    guardian: Arc<Guardian>,
    /// By their interpreter, and the folders that their modules come from.
    pools: Mutex<HashMap<(PathBuf, [PathBuf; 2]), RunningPool>>,
    calls: AtomicU64,
    large: LargeArguments,
}

type RunningPool = (mpsc::UnboundedSender<Input>, JoinHandle<()>);

struct Call {
    id: u64,
    /// `module:name`
    target: Arc<str>,
    folder: String,
    /// The JSON of the idempotency key, the arguments, and any files that hold further ones. Without it, the signature is wanted.
    arguments: Option<String>,
    log: Option<TaskLog>,
    timeout: Option<Duration>,
    /// The JSON of the result.
    reply: oneshot::Sender<Result<Vec<u8>, TaskError>>,
    /// It shares no process: it is in a worktree, or has shared one that died.
    alone: bool,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Signature {
    is_async: bool,
    required: Vec<String>,
    /// `None` if it takes any keyword, or that cannot be told.
    accepted: Option<Vec<String>>,
}

fn unreadable(error: serde_json::Error) -> TaskError {
    ErrorCode::Validation.because(format!("the function's result cannot be stored: {error}"))
}

impl Python {
    pub fn new(program: PathBuf, guardian: Arc<Guardian>) -> Self {
        Self {
            program,
            guardian,
            pools: Mutex::default(),
            calls: AtomicU64::new(0),
            large: LargeArguments::default(),
        }
    }

    /// Modules come from the workflow's `folder` under `root`, and then from `root`.
    fn pool(
        &self,
        environment: Option<&Environment>,
        root: &Path,
        folder: &Path,
    ) -> mpsc::UnboundedSender<Input> {
        let mut pools = self.pools.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (
            environment.map_or_else(|| self.program.clone(), Environment::python),
            [root.join(folder), root.to_owned()],
        );
        if !pools.contains_key(&key) {
            // A snapshot that has been tidied away takes its pool along.
            pools
                .extract_if(|(_, [_, root]), _| !root.exists())
                .for_each(|(_, (inputs, _))| _ = inputs.send(Input::Close));
        }
        pools
            .entry(key)
            .or_insert_with_key(|(program, paths)| {
                Pool::start(program.clone(), paths.clone(), self.guardian.clone())
            })
            .0
            .clone()
    }

    fn request(
        &self,
        function: &Function,
        work: &Path,
    ) -> (Call, impl Future<Output = Result<Vec<u8>, TaskError>> + use<>) {
        let (reply, answer) = oneshot::channel();
        let call = Call {
            id: self.calls.fetch_add(1, Ordering::Relaxed),
            target: format!("{}:{}", function.module, function.name).into(),
            folder: work.to_string_lossy().into_owned(),
            arguments: None,
            log: None,
            timeout: None,
            reply,
            alone: false,
        };
        (call, async { answer.await.unwrap_or_else(|_| Err(crate::attempt::stopped())) })
    }

    /// Imports the function, which leaves a process warm for it.
    pub async fn signature(
        &self,
        function: &Function,
        environment: Option<&Environment>,
        root: &Path,
        folder: &Path,
        work: &Path,
    ) -> Result<Signature, TaskError> {
        let (call, answer) = self.request(function, work);
        _ = self.pool(environment, root, folder).send(Input::Call(call));
        serde_json::from_slice(&answer.await?).map_err(unreadable)
    }

    pub async fn call(
        &self,
        function: &Function,
        root: &Path,
        folder: &Path,
        attempt: &Attempt<'_>,
    ) -> Result<Value, TaskError> {
        let mut keywords = attempt.context.inputs().clone();
        for (name, argument) in &function.args {
            let value = argument
                .required(&attempt.context.root())
                .map_err(|error| error.within(format_args!("argument `{name}`")))?;
            Arc::make_mut(&mut keywords).insert(name.clone(), value);
        }
        // These keep their files until the call has ended.
        let large: Vec<_> = keywords
            .iter()
            .filter_map(|(name, value)| Some((name.clone(), self.large.find(value)?)))
            .collect();
        let mut files = wf_proto::Object::new();
        for (name, argument) in &large {
            files.insert(name.clone(), Box::pin(argument.path()).await?);
            Arc::make_mut(&mut keywords).insert(name.clone(), Value::Null);
        }
        let yields = attempt.live_chunks().map(yields::Yields::open).transpose()?;
        // No argument has an empty name.
        files.extend(yields.iter().map(|yields| ("".into(), yields.path())));
        let files =
            if files.is_empty() { String::new() } else { format!(",{}", Value::from(files).to_json()) };
        let arguments =
            format!("\"{}\",{}{files}", attempt.site.idempotency_key(), Value::Object(keywords).to_json());
        let (call, answer) = self.request(function, attempt.site.folder);
        let (id, pool) = (call.id, self.pool(attempt.environment.as_deref(), root, folder));
        _ = pool.send(Input::Call(Call {
            arguments: Some(arguments),
            log: Some(attempt.log.clone()),
            timeout: attempt.node.timeout,
            // A process has one working folder.
            alone: attempt.worktree().is_some(),
            ..call
        }));
        let mut answer = std::pin::pin!(async {
            let Some(yields) = yields else { return answer.await };
            let mut passing = Box::pin(yields.pass_on());
            tokio::select! {
                answered = answer => answered,
                never = &mut passing => match never {},
            }
        });
        let json = match attempt.stop.run_until_cancelled(&mut answer).await {
            Some(answered) => answered,
            None => {
                _ = pool.send(Input::Cancel(id));
                answer.await
            }
        };
        Value::from_json(&json?).map_err(unreadable)
    }

    /// The calls that are running finish, and later ones go to new processes.
    pub fn retire_processes(&self) {
        let pools = self.pools.lock().unwrap_or_else(PoisonError::into_inner);
        pools.values().for_each(|(inputs, _)| _ = inputs.send(Input::Retire));
    }

    pub async fn close(&self) {
        self.large.clear();
        let pools = std::mem::take(&mut *self.pools.lock().unwrap_or_else(PoisonError::into_inner));
        pools.values().for_each(|(inputs, _)| _ = inputs.send(Input::Close));
        futures_util::future::join_all(pools.into_values().map(|(_, running)| running)).await;
    }
}

impl Signature {
    /// Whether a call with the keywords `given` would get as far as the function's first line.
    pub fn accepts<'a>(
        &self,
        function: &Function,
        given: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<(), TaskError> {
        let target = format!("{}:{}", function.module, function.name);
        let is_accepted = |name: &&str| {
            self.accepted.as_ref().is_none_or(|accepted| accepted.iter().any(|known| known == name))
        };
        let message = if let Some(extra) = given.clone().find(|name| !is_accepted(name)) {
            match self.accepted.as_deref().unwrap_or_default() {
                [] => format!("`{target}` takes no arguments, but the task passes `{extra}`"),
                accepted => format!(
                    "`{target}` has no argument `{extra}`; inputs are passed by name, and it takes `{}`",
                    accepted.join("`, `")
                ),
            }
        } else if let Some(missing) =
            self.required.iter().find(|name| !given.clone().any(|given| given == *name))
        {
            format!("`{target}` needs the argument `{missing}`; add it to the task's `inputs`")
        } else {
            return Ok(());
        };
        Err(ErrorCode::InvalidInput.because(message))
    }
}
