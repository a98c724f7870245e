//! A Redis or RabbitMQ for one test alone, which it may kill or set up otherwise. Such tests have `own_servers` in their paths.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU16, Ordering},
    },
};

use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

use super::wait_until;

/// Below the ports that the system hands out, so that nothing takes it while its server is down.
/// The one after it is left out, as Vault takes that too.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(10_000..24_000).into());
    let mut ports = std::iter::repeat_with(|| NEXT.fetch_add(2, Ordering::Relaxed));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Killed when it is dropped.
pub struct Daemon(Child);

impl Daemon {
    /// Its output goes to `log` in its folder.
    pub fn start(command: &mut Command, folder: &Path) -> Self {
        let log = || fs::File::options().create(true).append(true).open(folder.join("log")).unwrap();
        let child = command.current_dir(folder).stdin(Stdio::null()).stdout(log()).stderr(log()).spawn();
        Self(
            child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}; `ops/test` installs it")),
        )
    }

    /// Fails with its log if it exits first.
    #[track_caller]
    pub fn wait_for_port(&mut self, port: u16, folder: &Path) {
        wait_until("the server listens", || {
            assert!(
                self.0.try_wait().unwrap().is_none(),
                "{}",
                fs::read_to_string(folder.join("log")).unwrap()
            );
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

pub struct Redis {
    pub port: u16,
    daemon: Option<Daemon>,
    arguments: &'static [&'static str],
    folder: TempDir,
}

impl Redis {
    /// With the shipped settings, and then `more`.
    pub fn start(more: &str) -> Self {
        Self::with(&(fs::read_to_string(in_repository("ops/redis.conf")).unwrap() + more), &[])
    }

    pub fn sentinel(settings: &str) -> Self {
        Self::with(settings, &["--sentinel"])
    }

    fn with(settings: &str, arguments: &'static [&'static str]) -> Self {
        let mut redis = Self { port: free_port(), daemon: None, arguments, folder: TempDir::new().unwrap() };
        fs::write(
            redis.folder.path().join("redis.conf"),
            format!("bind 127.0.0.1\nport {}\n{settings}\n", redis.port),
        )
        .unwrap();
        redis.restart();
        redis
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn kill(&mut self) {
        self.daemon = None;
    }

    pub fn restart(&mut self) {
        let mut command = Command::new("redis-server");
        self.daemon =
            Some(Daemon::start(command.arg("./redis.conf").args(self.arguments), self.folder.path()));
        wait_until("Redis listens", || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
    }

    /// The replies to `commands`, which are one a line, as they come over the wire.
    pub fn ask(&self, commands: &str) -> String {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        write!(stream, "{commands}\nECHO that-is-all\n").unwrap();
        let lines = BufReader::new(stream).lines().map_while(Result::ok);
        lines.take_while(|line| !line.contains("that-is-all")).collect::<Vec<_>>().join("\n")
    }
}

pub struct Rabbit {
    pub port: u16,
    variables: Vec<(String, String)>,
    folder: TempDir,
}

impl Rabbit {
    /// `advanced` is the list of settings for the application `rabbit`, in Erlang's notation.
    pub fn start(settings: &str, advanced: &str) -> Self {
        Self::start_with(settings, advanced, &[])
    }

    pub fn start_with(settings: &str, advanced: &str, variables: &[(&str, &str)]) -> Self {
        let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let rabbit = Self { port: free_port(), variables, folder: TempDir::new().unwrap() };
        let write = |name: &str, text: String| fs::write(rabbit.folder.path().join(name), text).unwrap();
        fs::create_dir(rabbit.folder.path().join("conf.d")).unwrap();
        write("ports", format!("0 {} {} {}\n", rabbit.port, free_port(), free_port()));
        write("conf.d/test.conf", format!("{settings}\n"));
        write("advanced.config", format!("[{{rabbit, [{advanced}]}}].\n"));
        rabbit.restart();
        rabbit
    }

    pub fn url(&self) -> String {
        format!("amqp://127.0.0.1:{}", self.port)
    }

    fn stack(&self, arguments: &[&str]) -> std::process::Output {
        Command::new(in_repository("ops/stack"))
            .args(arguments)
            .envs(self.variables.clone())
            .env("WF_STACK_DIR", self.folder.path())
            .output()
            .unwrap()
    }

    #[track_caller]
    pub fn restart(&self) {
        let output = self.stack(&["start", "rabbitmq"]);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    /// Runs `rabbitmqctl`.
    #[track_caller]
    pub fn control(&self, arguments: &[&str]) -> String {
        let output = self.stack(&[&["ctl"], arguments].concat());
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    pub fn kill(&self) {
        let identity = fs::read_to_string(self.folder.path().join("rabbitmq.pid")).unwrap_or_default();
        if let Some(pid) = identity.split_whitespace().next() {
            _ = kill_process_group(Pid::from_raw(pid.parse().unwrap()).unwrap(), Signal::KILL);
        }
        self.stack(&["stop"]);
    }

    pub fn wipe(&self) {
        self.kill();
        fs::remove_dir_all(self.folder.path().join("rabbitmq-data")).unwrap();
        self.restart();
    }
}

impl Drop for Rabbit {
    fn drop(&mut self) {
        self.kill();
    }
}
