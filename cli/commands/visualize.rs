//! `wf visualize`

use std::path::Path;

use wf_client::{Diagram, Result, Submission};

use super::Invocation;
use crate::{args::Drawing, exit::Exit, terminal};

pub async fn visualize(invocation: &Invocation, subject: &str, format: Drawing) -> Result<Exit> {
    let file = Path::new(subject);
    let looks_like_file = subject.contains('/')
        || file
            .extension()
            .is_some_and(|end| ["yaml", "yml", "md", "bmad"].iter().any(|known| end == *known));
    let diagram = if looks_like_file
        || file.is_file()
        || wf_workflow::package::holds_one(file)
        || wf_client::workflow_file(file) != file
    {
        Diagram::of(&Submission::load(file, &invocation.overrides)?.0.plan, &[])
    } else {
        let (_, client, run) = invocation.find(subject).await?;
        let view = client.view(run).await?;
        Diagram::of(&view.plan, &view.tasks)
    };
    terminal::print_bytes(
        match format {
            Drawing::Mermaid => diagram.to_mermaid(),
            Drawing::Dot => diagram.to_dot(),
            Drawing::Svg => diagram.to_svg(),
        }
        .as_bytes(),
    )?;
    Ok(Exit::Done)
}
