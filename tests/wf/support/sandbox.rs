//! Tasks in a sandbox have `$SCRATCH`, a folder that they share with the test, and two commands:
//! `note WORD` adds a line to a ledger there, and `gate NAME` waits until the test opens that gate.

use std::{
    cell::{OnceCell, RefCell},
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::LazyLock,
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};

use super::{Output, Value, is_alive, services, wait_until};

const HELPERS: [(&str, &str); 2] = [
    ("note", "#!/bin/sh\necho \"$*\" >>\"$SCRATCH/ledger\"\n"),
    (
        "gate",
        "#!/bin/sh\nwhile [ -d \"$SCRATCH\" ] && [ ! -e \"$SCRATCH/$1\" ]; do sleep 0.$((n > 20 ? 3 : 0))2; n=$((n + 1)); done\n",
    ),
];

/// Resolved once, since `python3` is often a slow launcher.
static PYTHON: LazyLock<String> = LazyLock::new(|| {
    let output = Command::new("python3")
        .args(["-c", "import sys; print(sys.executable)"])
        .output()
        .expect("the tests need python3");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
});

pub struct Sandbox {
    /// A scheduler and two workers, started with the first command so that they get all of `env`.
    pub nodes: OnceCell<RefCell<Vec<Process>>>,
    env: Vec<(String, String)>,
    pub namespace: Option<String>,
    root: TempDir,
}

/// Killed when it is dropped.
pub struct Process {
    child: Child,
    streams: [NamedTempFile; 2],
}

impl Sandbox {
    pub fn embedded() -> Self {
        let root = TempDir::new().unwrap();
        for folder in ["project", "scratch", "bin", "home", "elsewhere"] {
            fs::create_dir(root.path().join(folder)).unwrap();
        }
        // Written by another process: a file that this one has open for writing may be busy when a task runs it.
        for (name, script) in HELPERS {
            let written = Command::new("sh")
                .args(["-c", "printf %s \"$1\" >\"$0\""])
                .arg(root.path().join("bin").join(name))
                .arg(script)
                .status();
            assert!(written.unwrap().success());
            fs::set_permissions(root.path().join("bin").join(name), fs::Permissions::from_mode(0o755))
                .unwrap();
        }
        let at = |folder: &str| root.path().join(folder).display().to_string();
        let path = format!("{}:{}", at("bin"), std::env::var("PATH").unwrap());
        let env =
            [("PATH", path), ("HOME", at("home")), ("SCRATCH", at("scratch")), ("WF_PYTHON", PYTHON.clone())];
        let sandbox = Self {
            nodes: OnceCell::new(),
            env: env.map(|(name, value)| (name.to_owned(), value)).into(),
            namespace: None,
            root,
        };
        sandbox.file("wf.toml", "");
        sandbox
    }

    pub fn cluster() -> Self {
        let (mut sandbox, services) = (Self::embedded(), services::get());
        let namespace = services::new_namespace();
        sandbox
            .env("WF_AMQP_URL", &services.amqp_url)
            .env("WF_REDIS_URL", &services.redis_url)
            .env("WF_NAMESPACE", &namespace);
        sandbox.namespace = Some(namespace);
        sandbox
    }

    /// A cluster in which the test starts every process itself.
    pub fn empty_cluster() -> Self {
        let sandbox = Self::cluster();
        sandbox.nodes.get_or_init(RefCell::default);
        sandbox
    }

    pub fn is_cluster(&self) -> bool {
        self.namespace.is_some()
    }

    pub fn env(&mut self, name: &str, value: &str) -> &mut Self {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn project(&self) -> PathBuf {
        self.root.path().join("project")
    }

    pub fn scratch(&self, name: &str) -> PathBuf {
        self.root.path().join("scratch").join(name)
    }

    /// Writes a file of the project, less the indentation that it has in the test.
    pub fn file(&self, name: &str, text: &str) -> &Self {
        let body = text.strip_prefix('\n').map(|body| body.trim_end_matches(' '));
        let text = body.map_or(text.to_owned(), |body| {
            let indent = body.len() - body.trim_start_matches(' ').len();
            body.split_inclusive('\n')
                .map(|line| line.get(indent..).filter(|rest| !rest.is_empty()).unwrap_or("\n"))
                .collect()
        });
        self.bytes(name, text.as_bytes())
    }

    pub fn bytes(&self, name: &str, bytes: &[u8]) -> &Self {
        let path = self.project().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
        self
    }

    pub fn flow(&self, text: &str) -> &Self {
        self.file("flow.yaml", text)
    }

    pub fn spawn_in(&self, folder: &Path, program: &str, arguments: &[&str]) -> Process {
        let streams = [(); 2].map(|()| NamedTempFile::new_in(self.root.path()).unwrap());
        let [stdout, stderr] =
            streams.each_ref().map(|stream| File::options().append(true).open(stream.path()).unwrap());
        let mut command = Command::new(program);
        command.args(arguments).current_dir(folder).env_clear().envs(self.env.clone());
        Process {
            child: command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn().unwrap(),
            streams,
        }
    }

    /// A scheduler or worker, in a folder that holds nothing of the project.
    pub fn start_node(&self, arguments: &[&str]) -> Process {
        self.spawn_in(&self.root.path().join("elsewhere"), Self::WF, arguments)
    }

    /// The same, with variables of its own.
    pub fn start_node_with(&self, variables: &[(&str, &str)], arguments: &[&str]) -> Process {
        self.spawn_with(&self.root.path().join("elsewhere"), variables, arguments)
    }

    pub fn spawn_with(&self, folder: &Path, variables: &[(&str, &str)], arguments: &[&str]) -> Process {
        let assignments: Vec<String> =
            variables.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let command =
            assignments.iter().map(String::as_str).chain([Self::WF]).chain(arguments.iter().copied());
        self.spawn_in(folder, "env", &command.collect::<Vec<_>>())
    }

    /// Of `wf workers --json`, those that have `role`.
    #[track_caller]
    pub fn members(&self, role: &str) -> Vec<Value> {
        let all = self.wf(&["workers", "--json"]).json();
        all.as_array().unwrap().iter().filter(|member| member["role"] == role).cloned().collect()
    }

    /// Builds `preload.c`, and returns the value for `LD_PRELOAD`.
    pub fn preload(&self) -> String {
        let (source, library) =
            (super::own_servers::in_repository("tests/wf/support/preload.c"), self.scratch("preload.so"));
        assert!(
            Command::new("cc")
                .args(["-shared", "-fPIC", "-o"])
                .arg(&library)
                .arg(source)
                .arg("-ldl")
                .status()
                .unwrap()
                .success()
        );
        library.display().to_string()
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.project().join(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn home(&self) -> PathBuf {
        self.root.path().join("home")
    }

    pub const WF: &str = env!("CARGO_BIN_EXE_wf");

    pub fn start_nodes(&self) {
        if self.is_cluster() {
            self.nodes.get_or_init(|| {
                RefCell::new(["scheduler", "worker", "worker"].map(|role| self.start_node(&[role])).into())
            });
        }
    }

    pub fn spawn(&self, arguments: &[&str]) -> Process {
        self.start_nodes();
        self.spawn_in(&self.project(), Self::WF, arguments)
    }

    #[track_caller]
    pub fn wf(&self, arguments: &[&str]) -> Output {
        self.spawn(arguments).wait()
    }

    #[track_caller]
    pub fn run(&self) -> Output {
        self.wf(&["run", "flow.yaml"])
    }

    /// Of the newest run.
    #[track_caller]
    pub fn status(&self) -> Value {
        self.wf(&["status", "last", "--json"]).json()
    }

    /// What tasks have noted, in order.
    pub fn ledger(&self) -> Vec<String> {
        fs::read_to_string(self.scratch("ledger")).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    /// The same, sorted and on one line.
    pub fn noted(&self) -> String {
        let mut lines = self.ledger();
        lines.sort();
        lines.join(" ")
    }

    #[track_caller]
    pub fn wait_for_note(&self, word: &str) {
        wait_until(&format!("`{word}` is noted"), || self.ledger().iter().any(|line| line == word));
    }

    pub fn open_gate(&self, name: &str) {
        fs::write(self.scratch(name), "").unwrap();
    }

    /// For the ids that tasks have appended to `$SCRATCH/pids`.
    #[track_caller]
    pub fn wait_for_deaths(&self, count: usize) {
        let pids = fs::read_to_string(self.scratch("pids")).unwrap();
        assert_eq!(pids.split_whitespace().count(), count, "{pids}");
        wait_until("the processes are gone", || !pids.split_whitespace().any(is_alive));
    }
}

impl Process {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// For one that leads its own.
    pub fn signal_group(&self, signal: Signal) {
        rustix::process::kill_process_group(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits until `text` is on its stderr.
    #[track_caller]
    pub fn hear(&self, text: &str) {
        let began = std::time::Instant::now();
        while !self.stderr().contains(text) {
            assert!(began.elapsed() < super::PATIENCE, "expected {text:?} in:\n{}", self.stderr());
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.streams[1].path()).unwrap()).into_owned()
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.streams[0].path()).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait(mut self) -> Output {
        wait_until("wf exits", || self.has_exited());
        Output {
            code: self.child.wait().unwrap().code().unwrap_or(-1),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the log of process {}:\n{}", self.child.id(), self.stderr());
        }
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
