//! Large blobs in a bucket of a real S3-compatible server.

use std::{
    fs,
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
};

use crate::support::{
    Sandbox, json,
    own_servers::{Daemon, free_port},
    server, wait_until,
};

/// Returns the server, and the port of its own file interface.
pub fn start_seaweed(sandbox: &mut Sandbox) -> (Daemon, u16) {
    let folder = sandbox.scratch("seaweed");
    fs::create_dir(&folder).unwrap();
    let identity = json!({"name": "wf", "credentials": [{"accessKey": "key", "secretKey": "hunter2"}], "actions": ["Admin", "Read", "Write", "List"]});
    fs::write(folder.join("s3.json"), json!({"identities": [identity]}).to_string()).unwrap();
    let mut command = Command::new("weed");
    command.args([
        "-logtostderr",
        "server",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-dir=.",
        "-s3",
        "-s3.config=s3.json",
        "-s3.port.iceberg=0",
    ]);
    command.args([
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=100",
        "-volume.minFreeSpace=0",
    ]);
    command.args(["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]);
    let [_, _, filer, s3] = ["master", "volume", "filer", "s3"].map(|part| {
        let port = free_port();
        command.args([format!("-{part}.port={port}"), format!("-{part}.port.grpc={}", free_port())]);
        port
    });
    let mut daemon = Daemon::start(&mut command, &folder);
    daemon.wait_for_port(s3, &folder);
    wait_until("the bucket is there", || {
        server::request("POST", &format!("127.0.0.1:{filer}"), "/buckets/flows/").0 == 201
    });
    use_bucket_at(sandbox, &format!("http://127.0.0.1:{s3}"));
    (daemon, filer)
}

fn use_bucket_at(sandbox: &mut Sandbox, endpoint: &str) {
    let variables = [
        ("AWS_ENDPOINT_URL", endpoint),
        ("AWS_ALLOW_HTTP", "true"),
        ("AWS_ACCESS_KEY_ID", "key"),
        ("AWS_SECRET_ACCESS_KEY", "hunter2"),
        ("WF_BLOB_URL", "s3://flows/blobs"),
    ];
    variables.into_iter().for_each(|(name, value)| _ = sandbox.env(name, value));
}

#[test]
fn large_values_and_files_go_through_the_bucket_and_are_pruned_from_it() {
    let mut sandbox = Sandbox::cluster();
    let (_seaweed, filer) = start_seaweed(&mut sandbox);
    let folder = format!("/buckets/flows/blobs/{}/", sandbox.namespace.as_ref().unwrap());
    let objects =
        || server::request("GET", &format!("127.0.0.1:{filer}"), &folder).1.matches("FullPath").count();
    sandbox.file("input.txt", &"in the snapshot\n".repeat(10_000)).flow(
        r#"
        tasks:
          - id: make
            shell: tr a-z A-Z <input.txt >loud.txt; seq 100000
            outputs: [{name: loud, type: file, path: loud.txt}, {name: stdout}]
          - {id: count, shell: {command: wc -l, stdin: "{{ tasks.make.outputs.stdout }}", parser: json}}
        outputs: {lines: $.tasks.count.outputs.result}
    "#,
    );
    assert_eq!(sandbox.run().json(), json!({"lines": 99_999}));
    assert_eq!(sandbox.read("loud.txt"), "IN THE SNAPSHOT\n".repeat(10_000));
    let stored = objects();
    assert!(stored >= 4);

    let with = |name, value, arguments: &[&str]| {
        sandbox.spawn_with(&sandbox.project(), &[(name, value)], arguments).wait()
    };
    with("WF_BLOB_URL", "", &["status", "last", "--json"]).exits(1).says("WF_BLOB_URL");
    for (url, arguments) in [("s3://flows/typo", ["run", "flow.yaml"]), ("", ["prune", "last"])] {
        with("WF_BLOB_URL", url, &arguments).exits(2).says("are in s3://flows/blobs");
    }
    with("AWS_SECRET_ACCESS_KEY", "hunter3", &["doctor"]).exits(4).prints("s3://flows/blobs").lacks("hunter");
    sandbox.wf(&["prune", "last"]).exits(0);
    assert_eq!(sandbox.wf(&["list", "--json"]).json(), json!([]));
    // The file, the output and the result. A snapshot's files are held for an hour, for a submit that may be under way.
    assert_eq!(stored - objects(), 3);
}

#[test]
fn a_failed_upload_takes_back_those_that_went_with_it() {
    let has_failed = AtomicBool::new(false);
    let bucket = server::Server::start(move |request, _| {
        let (status, body) = match request.method.as_str() {
            "PUT" if !has_failed.swap(true, Ordering::Relaxed) => (400, ""),
            "GET" => (200, "<ListBucketResult></ListBucketResult>"),
            "POST" => (200, "<DeleteResult></DeleteResult>"),
            _ => (200, ""),
        };
        server::Response { status, headers: vec![("etag", "1")], body: body.into() }
    });
    let mut sandbox = Sandbox::cluster();
    use_bucket_at(&mut sandbox, &bucket.url);
    sandbox.flow(
        r#"
        tasks:
          - {id: make, shell: seq 100000 | tee long.txt, outputs: [{name: long, type: file, path: long.txt}]}
    "#,
    );
    sandbox.run().exits(0);
    let mut requests = bucket.requests();
    requests.retain(|request| request.method != "GET");
    let first_try: Vec<_> = requests.iter().take_while(|request| request.method == "PUT").collect();
    let removals = requests.iter().filter(|request| request.method == "POST");
    let removed: String = removals.map(|request| String::from_utf8_lossy(&request.body)).collect();
    assert!(first_try.len() > 1);
    assert!(first_try.iter().all(|put| removed.contains(put.path.rsplit('/').next().unwrap())), "{removed}");
}
