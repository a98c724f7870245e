//! `wf init` and `wf schema`

use std::{io::Write, path::Path};

use wf_client::{Error, Result};

use crate::{
    exit::Exit,
    terminal::{quote, say},
};

const WORKFLOW: &str = "workflow.yaml";

pub fn schema() -> String {
    serde_json::to_string_pretty(&wf_workflow::editor_schema()).unwrap_or_default()
}

pub fn init(folder: &Path) -> Result<Exit> {
    let schema = schema() + "\n";
    let files = [
        (WORKFLOW, include_str!("../starter/workflow.yaml")),
        ("steps.py", include_str!("../starter/steps.py")),
        ("wf.toml", include_str!("../starter/settings.toml")),
        (".wf/workflow.schema.json", &schema),
    ];
    for (name, text) in files {
        let path = folder.join(name);
        let path = path.strip_prefix(".").unwrap_or(&path);
        let cannot =
            |error: std::io::Error| Error::Usage(format!("cannot write {}: {error}", path.display()));
        std::fs::create_dir_all(path.parent().unwrap_or(folder)).map_err(cannot)?;
        match std::fs::File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes())) {
            Ok(()) => say(format_args!("Created {}", path.display())),
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {
                say(format_args!("Kept {}, which was there", path.display()))
            }
            Err(error) => return Err(cannot(error)),
        }
    }
    let workflow = folder.join(WORKFLOW);
    say(format_args!(
        "To run it: wf run {}",
        quote(&workflow.strip_prefix(".").unwrap_or(&workflow).to_string_lossy())
    ));
    Ok(Exit::Done)
}
