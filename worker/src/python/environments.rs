//! One virtual environment for each file of requirements, by its content. All processes of a user share them.

use std::{
    collections::HashMap,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant, SystemTime},
};

use tokio::{process::Command, sync::OnceCell};
use wf_proto::{ErrorCode, Hash, TaskError};

use crate::process::{Guarded, Guardian};

/// Of those that no process uses.
const MOST_KEPT: usize = 8;
/// Longer than Python processes stay idle.
const LET_GO_AFTER: Duration = Duration::from_secs(10 * 60);
const READY: &str = "wf-ready";

pub struct Environment {
    pub folder: PathBuf,
    /// Shared. It keeps the environment from being removed.
    _lock: File,
}

type Slot = Arc<OnceCell<Arc<Environment>>>;

pub struct Environments {
    interpreter: PathBuf,
    cache: PathBuf,
    guardian: Arc<Guardian>,
    /// By the requirements' path, with when each was last asked for.
    known: Mutex<HashMap<PathBuf, (Slot, Instant)>>,
}

fn cannot(what: impl std::fmt::Display) -> impl FnOnce(std::io::Error) -> TaskError {
    move |error| ErrorCode::Setup.because(format!("cannot {what}: {error}"))
}

async fn lock(path: PathBuf, take: fn(&File) -> std::io::Result<()>) -> Result<File, TaskError> {
    let what = format!("lock {}", path.display());
    let locking = tokio::task::spawn_blocking(move || {
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        let file = File::options().create(true).append(true).open(&path)?;
        take(&file).and_then(|()| file.set_modified(SystemTime::now())).map(|()| file)
    });
    locking.await.unwrap_or_else(|error| Err(error.into())).map_err(cannot(what))
}

impl Environment {
    pub fn python(&self) -> PathBuf {
        self.folder.join("bin/python")
    }
}

impl Environments {
    pub fn new(interpreter: PathBuf, cache: PathBuf, guardian: Arc<Guardian>) -> Self {
        Self { interpreter, cache, guardian, known: Mutex::default() }
    }

    /// The requirements are read again when they are next needed.
    pub fn forget(&self) {
        self.known.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    /// `requirements` is from the project's `root`.
    pub async fn get(
        &self,
        root: &Path,
        requirements: Option<&Path>,
    ) -> Result<Option<Arc<Environment>>, TaskError> {
        let Some(requirements) = requirements else { return Ok(None) };
        let slot = {
            let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
            known.retain(|_, (_, asked)| asked.elapsed() < LET_GO_AFTER);
            let (slot, asked) =
                known.entry(root.join(requirements)).or_insert_with(|| (Slot::default(), Instant::now()));
            *asked = Instant::now();
            slot.clone()
        };
        slot.get_or_try_init(|| self.prepare(root, requirements)).await.cloned().map(Some)
    }

    async fn prepare(&self, root: &Path, requirements: &Path) -> Result<Arc<Environment>, TaskError> {
        let text =
            fs::read(root.join(requirements)).map_err(cannot(format!("read {}", requirements.display())))?;
        let identity = self
            .run(
                Command::new(&self.interpreter)
                    .args(["-c", "import sys; print(sys.base_prefix, sys.version)"]),
                "start Python",
            )
            .await?;
        let folder = self.cache.join(&Hash::of(&[identity, text].concat()).as_str()[..32]);
        let in_use = lock(folder.with_extension("used"), File::lock_shared).await?;
        let _building = lock(folder.with_extension("building"), File::lock).await?;
        let environment = Environment { folder: folder.clone(), _lock: in_use };
        if !folder.join(READY).exists() {
            tracing::warn!(
                "installing {} into {}; later runs reuse that",
                requirements.display(),
                folder.display()
            );
            self.run(
                Command::new(&self.interpreter).args(["-m", "venv", "--clear"]).arg(&folder),
                "make a Python environment",
            )
            .await?;
            let mut pip = Command::new(environment.python());
            pip.args(["-m", "pip", "install", "--quiet", "--no-input", "--disable-pip-version-check", "-r"])
                .arg(requirements)
                .current_dir(root);
            self.run(&mut pip, &format!("install {}", requirements.display())).await?;
            fs::write(folder.join(READY), "").map_err(cannot("mark the Python environment"))?;
            self.remove_oldest();
        }
        Ok(Arc::new(environment))
    }

    /// Returns what the command printed.
    async fn run(&self, command: &mut Command, what: &str) -> Result<Vec<u8>, TaskError> {
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let (_tree, child) = Guarded::spawn(&self.guardian, command).map_err(cannot(what))?;
        let output = child.wait_with_output().await.map_err(cannot(what))?;
        let said =
            String::from_utf8_lossy(if output.stderr.is_empty() { &output.stdout } else { &output.stderr })
                .into_owned();
        let lines: Vec<&str> = said.trim().lines().collect();
        let failed = || {
            ErrorCode::Setup
                .because(format!("cannot {what}:\n{}", lines[lines.len().saturating_sub(12)..].join("\n")))
        };
        if output.status.success() { Ok(output.stdout) } else { Err(failed()) }
    }

    fn remove_oldest(&self) {
        let marks = self.cache.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let marks = marks.filter(|mark| {
            mark.extension().is_some_and(|end| end == "used") && mark.with_extension("").is_dir()
        });
        let mut marks: Vec<_> =
            marks.filter_map(|mark| Some((mark.metadata().ok()?.modified().ok()?, mark))).collect();
        marks.sort();
        for (_, mark) in marks.into_iter().rev().skip(MOST_KEPT) {
            if let Some(_unused) = File::open(&mark).ok().filter(|file| file.try_lock().is_ok()) {
                _ = fs::remove_file(mark.with_extension("").join(READY));
                _ = fs::remove_dir_all(mark.with_extension(""));
            }
        }
    }
}
