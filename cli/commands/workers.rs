//! `wf workers`

use wf_client::{Client, Error, MemberView, Result};
use wf_proto::{Pool, Role, SlotKind};

use super::Invocation;
use crate::{
    args::Format,
    exit::Exit,
    terminal::{self, count},
};

pub async fn workers(invocation: &Invocation, format: Format) -> Result<Exit> {
    let settings = invocation.settings()?;
    if settings.services.is_none() {
        return Err(Error::Usage("only a cluster has workers; set WF_AMQP_URL and WF_REDIS_URL".into()));
    }
    let client = Client::connect(&settings, invocation.tracer.clone()).await?;
    let members = client.members().await?;
    if format.json {
        return terminal::print_json(&members.iter().map(MemberView::to_json).collect()).map(|()| Exit::Done);
    }
    let rows = members.iter().map(|MemberView { id, member, load }| {
        let (role, pools, slots, load) = match &member.role {
            Role::Scheduler => ("scheduler", String::new(), String::new(), count(*load, "partition")),
            Role::Worker { slots, pools } => {
                let slots = SlotKind::ALL.map(|kind| format!("{}={}", kind.name(), slots[kind])).join(",");
                (
                    "worker",
                    pools.iter().map(Pool::name).collect::<Vec<_>>().join(","),
                    slots,
                    count(*load, "task"),
                )
            }
        };
        let up = indicatif::HumanDuration(client.backend.store.now().since(member.started_at));
        let load = if member.is_draining { load + ", draining" } else { load };
        vec![
            id.clone(),
            role.into(),
            terminal::one_line(&format!("{}:{}", member.host, member.pid), 80),
            member.version.clone(),
            up.to_string(),
            pools,
            slots,
            load,
        ]
    });
    let header = ["ID", "ROLE", "PROCESS", "VERSION", "UP", "POOLS", "SLOTS", "HOLDS"];
    terminal::print(terminal::headed_table(&header, rows))?;
    client
        .hindrance(&Vec::from_iter(client.wanted_pools().await?))
        .await?
        .into_iter()
        .for_each(terminal::warn);
    Ok(Exit::Done)
}
