//! The submitter's repository, for a run whose tasks have worktrees: checking it, and taking branches to and from the workers.

use std::{collections::BTreeMap, convert::Infallible, path::Path};

use wf_backend::{
    Txn,
    git::{Advance, Git, full_name},
    layout,
    merges::{Changeset, Held, Objects, State, Work, branch_of},
};
use wf_proto::{Hash, Object, RunId, RunSpec, RunStatus, Value, codec};
use wf_workflow::{
    Plan, Templated,
    plan::{Merge, ROOT, Repository},
};

use crate::{Client, Error, Result, Run};

/// For `git merge-tree --write-tree`.
const OLDEST_GIT: [u32; 2] = [2, 38];

/// A copy of the folder gets another.
fn id_of(git: &Git) -> Result<u64, String> {
    let folder = git.own_folder()?;
    let (_lock, file) = (git.lock()?, folder.join("id"));
    if !file.exists() {
        wf_backend::files::write_whole(&file, RunId::random().as_str().as_bytes(), None)
            .map_err(|error| error.to_string())?;
    }
    let drawn = std::fs::read(&file).map_err(|error| error.to_string())?;
    Ok(Hash::short(&codec::encode(&(drawn, folder.to_string_lossy()))))
}

fn check_names(git: &Git, merge: &Merge, usual: Option<&str>, parameters: &Value) -> Result<(), String> {
    // The outer `None` is for a name that is known only when the task runs.
    let name = |field: &Option<Templated>| match field {
        Some(field) => field
            .required(parameters)
            .ok()
            .map(|name| Some(name.to_string()).filter(|text| !text.is_empty() && !name.is_null())),
        None => Some(None),
    };
    let (Some(into), Some(remote)) = (name(&merge.into), name(&merge.remote)) else { return Ok(()) };
    let into = into
        .as_deref()
        .or(usual)
        .ok_or("no branch is checked out; check one out, or name it in `merge.into`")?;
    let nearest = |name: &str, listing: &[&str]| {
        let all = git.run(listing).unwrap_or_default();
        wf_workflow::closest(name, all.lines()).map(|near| format!("did you mean `{near}`?"))
    };
    match remote {
        Some(remote)
            if !remote.contains([':', '/']) && git.run(&["remote", "get-url", "--", &remote]).is_err() =>
        {
            let help = nearest(&remote, &["remote"])
                .unwrap_or_else(|| format!("add it with `git remote add {remote} URL`"));
            Err(format!("the repository has no remote `{remote}`; {help}"))
        }
        None if git.tip(into).is_none()
            && git.run(&["show-ref", "--verify", &format!("refs/remotes/{into}")]).is_ok() =>
        {
            let (remote, branch) = into.split_once('/').unwrap_or_default();
            Err(format!("`{into}` is a remote's branch; write `into: {branch}, remote: {remote}`"))
        }
        None if git.tip(into).is_none() => {
            let help = nearest(into, &["for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads"]);
            Err(format!(
                "the repository has no branch `{into}`; {}",
                help.unwrap_or_else(|| format!("make it with `git branch {into}`"))
            ))
        }
        _ => Ok(()),
    }
}

/// `None` if no task has a worktree. On a reload, `earlier` is the run's, whose branch stays the usual one.
pub fn repository_for(
    plan: &Plan,
    root: &Path,
    row: Option<&Object>,
    earlier: Option<&Repository>,
) -> Result<Option<Repository>> {
    let Some(first) = plan.nodes.iter().find(|node| node.worktree.is_some()) else { return Ok(None) };
    let (git, refuse) = (Git::at(root), |cause: String| Error::Usage(format!("{}: {cause}", first.place)));
    let version = git.run(&["version"]).map_err(refuse)?;
    let numbers = version.split([' ', '.']).filter_map(|part| part.parse::<u32>().ok());
    if numbers.lt(OLDEST_GIT) {
        return Err(refuse(format!(
            "a worktree needs git {}.{} or later, and this is {version}",
            OLDEST_GIT[0], OLDEST_GIT[1]
        )));
    }
    let folder = git.run(&["rev-parse", "--show-toplevel"]).map_err(|cause| {
        match cause.contains("not a git repository") {
            true => refuse(format!(
                "a worktree needs a git repository, and {} is in none; run `git init`, and commit",
                root.display()
            )),
            false => refuse(cause),
        }
    })?;
    if git.head().is_none() {
        return Err(refuse(
            "the repository has no commit for a worktree to start from; commit its files first".into(),
        ));
    }
    if git.tip("wf").is_some() {
        return Err(refuse(
            "tasks get branches under `wf/`, which git allows only if none is named `wf`; rename that".into(),
        ));
    }
    let branch = earlier.map_or_else(|| git.branch(), |earlier| earlier.branch.clone());
    for (id, node) in plan.nodes.iter().enumerate() {
        let known = row.filter(|_| plan.graph_around(id).0 == ROOT).cloned().unwrap_or_default();
        let Some(merge) = node.merge().filter(|_| plan.mocks.is_none()) else { continue };
        check_names(&git, merge, branch.as_deref(), &Value::object([("parameters", known.into())]))
            .map_err(|cause| Error::Usage(format!("{}: {cause}", node.place)))?;
    }
    Ok(Some(Repository { id: id_of(&git).map_err(refuse)?, folder, branch }))
}

/// The repository that a run was submitted from, on this machine.
struct Home<'a> {
    client: &'a Client,
    run: &'a RunId,
    git: Git,
    id: u64,
}

impl Client {
    async fn home<'a>(&'a self, run: &'a RunId, plan: &Plan) -> Result<Option<Home<'a>>> {
        let Some(&Repository { id, ref folder, .. }) = plan.repository.as_ref() else { return Ok(None) };
        let git = Git::durable_at(folder.as_ref());
        let is_here = git.aside(move |git| Ok(id_of(git) == Ok(id))).await?;
        Ok(is_here.then_some(Home { client: self, run, git, id }))
    }

    /// Before a submit of a run that works in a copy. `run` may be yet to come.
    pub(crate) async fn send_branches(&self, run: &RunId, plan: &Plan) -> Result<()> {
        let Some(home) = self.home(run, plan).await? else { return Ok(()) };
        Ok(home.objects().reconcile_all().await?)
    }

    /// For as long as this is polled, what the runs of `spec` land comes home at once, and they see what people commit.
    pub async fn tend(&self, run: &RunId, spec: &RunSpec) -> Infallible {
        if !spec.project.is_in_place()
            && let Ok(plan) = self.plans.get(&spec.plan).await
            && let Ok(Some(home)) = self.home(run, &plan).await
        {
            // Whoever waits for the run reports a store that is away.
            _ = home.objects().tend().await;
        }
        std::future::pending().await
    }

    /// Before a resume: a changeset that has not landed takes in what has been committed to its branch.
    pub(crate) async fn take_in_mended_branches(&self, run: &Run) -> Result<()> {
        let Some(home) = self.home(&run.id, &*self.plans.get(&run.spec.plan).await?).await? else {
            return Ok(());
        };
        let is_in_place = run.spec.project.is_in_place();
        if !is_in_place {
            home.objects().reconcile_all().await?;
        }
        let shown = home.shown().await?;
        for row in self.backend.changesets(&run.id).await? {
            let known = if is_in_place { Some(&row.change.head) } else { shown.get(&row.task) };
            let rests = matches!(row.state, State::Refused(_))
                || !matches!(run.state.status, RunStatus::Running | RunStatus::Waiting);
            if let Some(known) =
                known.filter(|_| rests && row.made.is_some() && row.queue.is_some() && row.has_branch())
            {
                home.take_in(&row, known, is_in_place).await?;
            }
        }
        Ok(())
    }

    /// Before a prune: takes home what the run's tasks have committed in copies. False if some of it is still only in the store.
    pub async fn secure_branches(&self, id: &RunId, spec: &RunSpec, is_dry: bool) -> Result<bool> {
        let rows = if spec.project.is_in_place() { Vec::new() } else { self.backend.changesets(id).await? };
        let mut at_stake = rows
            .iter()
            .filter(|row| row.has_branch() || (row.landed().is_some() && row.remote.is_none()))
            .peekable();
        if at_stake.peek().is_none() {
            return Ok(true);
        }
        let shown = self.backend.store.table::<String>(&layout::brought_back(id)).await?;
        if at_stake.all(|row| shown.get(&row.task) == Some(row.landed().unwrap_or(&row.change.head))) {
            return Ok(true);
        }
        let is_here = self.home(id, &*self.plans.get(&spec.plan).await?).await?.is_some();
        if let Some(run) = self.run(id).await?.filter(|_| is_here && !is_dry) {
            self.bring_back_branches(&run)
                .await?
                .into_iter()
                .for_each(|refusal| tracing::warn!("run {id}: {refusal}"));
        }
        Ok(is_here)
    }

    /// Says of each branch that could not take what has landed, why not.
    pub(crate) async fn bring_back_branches(&self, run: &Run) -> Result<Vec<String>> {
        let Some(home) = self.home(&run.id, &*self.plans.get(&run.spec.plan).await?).await? else {
            return Ok(Vec::new());
        };
        let (rows, shown) = (self.backend.changesets(&run.id).await?, home.shown().await?);
        let (mut by_target, mut refusals) = (BTreeMap::<_, Vec<&Changeset>>::new(), Vec::new());
        for row in
            rows.iter().filter(|row| shown.get(&row.task) != Some(row.landed().unwrap_or(&row.change.head)))
        {
            match (row.landed(), &row.into) {
                (Some(_), Some(into)) => by_target.entry((into, &row.remote)).or_default().push(row),
                _ if row.has_branch() => refusals.extend(home.keep_branch(row, shown.get(&row.task)).await?),
                _ => {}
            }
        }
        for ((into, _), landed) in by_target {
            refusals.extend(home.land(into, &landed, &shown).await?);
        }
        Ok(refusals)
    }
}

impl Home<'_> {
    fn objects(&self) -> Objects<'_> {
        Objects { backend: &self.client.backend, git: &self.git, run: self.run, home: self.id }
    }

    async fn shown(&self) -> Result<BTreeMap<String, String>> {
        Ok(self.client.backend.store.table(&layout::brought_back(self.run)).await?)
    }

    async fn note_shown<'r>(
        &self,
        mut txn: Txn,
        commits: impl IntoIterator<Item = (&'r String, &'r String)>,
    ) -> Result<()> {
        txn.guards.push(wf_backend::Guard::Present(layout::run(self.run), layout::SPEC.into()));
        commits.into_iter().for_each(|(task, commit)| txn.put(&layout::brought_back(self.run), task, commit));
        Ok(self.client.backend.store.commit(txn).await.map(drop)?)
    }

    async fn take_in(&self, row: &Changeset, known: &str, is_in_place: bool) -> Result<()> {
        let (Changeset { branch, into, change, .. }, known) = (row.clone(), known.to_owned());
        let reading = move |git: &Git| {
            let Some(head) = git.tip(&branch).filter(|head| *head != known) else { return Ok(None) };
            // What was merged in from the target is no part of the change.
            let common = into.and_then(|into| git.run(&["merge-base", &head, &full_name(&into)]).ok());
            let base = common.filter(|common| !git.is_in(common, &change.head)).unwrap_or(change.base);
            let (tree, files) =
                (git.run(&["rev-parse", &format!("{head}^{{tree}}")])?, git.changed_files(&base, &head)?);
            let said = if git.is_in(&known, &head) { git.messages(&known, &head)? } else { String::new() };
            Ok(Some((Work { base, committed: head.clone(), head, tree, ..Work::default() }, files, said)))
        };
        let Some((mut work, files, said)) = self.git.aside(reading).await? else { return Ok(()) };
        let mut sending = Txn::default();
        if !is_in_place {
            let needs = if row.change.pack.is_empty() { &row.change.base } else { &row.change.needs };
            self.objects().send_work(&mut work, needs, &mut sending).await?;
        }
        let held = self.client.backend.changeset(self.run, vec![row.task.clone()]).await?;
        let Some(held) = held.filter(|held| held.row.serial == row.serial) else { return Ok(()) };
        let mut row = Changeset { work: work.clone(), change: work, files, state: State::Kept, ..held.row };
        row.made
            .iter_mut()
            .for_each(|made| made.message = format!("{}\n\n{said}", made.message).trim().into());
        let (writing, Held { row, .. }) = Held { row, ..held }.writing(self.run);
        sending.extend(writing);
        self.note_shown(sending, [(&row.task, &row.change.head)]).await
    }

    async fn keep_branch(&self, row: &Changeset, shown: Option<&String>) -> Result<Option<String>> {
        self.objects().obtain_work(&row.change, row.source()).await?;
        let (branch, head, shown) = (row.branch.clone(), row.change.head.clone(), shown.cloned());
        let moving = move |git: &Git| match git.tip(&branch) {
            Some(tip) if tip == head => Ok(None),
            Some(tip)
                if Some(&tip) == shown.as_ref() && git.advance(&branch, &tip, &head)? == Advance::Moved =>
            {
                Ok(None)
            }
            Some(_) => {
                let spare = format!("{branch}-{}", &head[..7]);
                git.run(&["branch", "--force", &spare, &head]).map(|_| Some(spare))
            }
            None => git.run(&["branch", &branch, &head]).map(|_| None),
        };
        let Some(spare) = self.git.aside(moving).await? else {
            return self.note_shown(Txn::default(), [(&row.task, &row.change.head)]).await.map(|()| None);
        };
        Ok(Some(format!(
            "{} has changed here, so the work of `{}` is on {spare}; remove or rename the former",
            row.branch, row.task
        )))
    }

    /// `landed` are in order.
    async fn land(
        &self,
        into: &str,
        landed: &[&Changeset],
        shown: &BTreeMap<String, String>,
    ) -> Result<Option<String>> {
        let commits: Vec<(&String, &String)> =
            landed.iter().filter_map(|row| Some((&row.task, row.landed()?))).collect();
        let Some((row, (_, last))) = landed.last().zip(commits.last()) else { return Ok(None) };
        let (name, newest) = (into.to_owned(), (*last).clone());
        if row.remote.is_some() {
            // The remote has it, whatever becomes of this.
            if self.objects().obtain(last, row.source()).await.unwrap_or_default() {
                _ = self.git.aside(move |git| git.fast_forward(&name, &newest)).await;
            }
        } else if let Some(refusal) = self.take_home(into, &commits).await? {
            return Ok(Some(refusal));
        }
        let earlier =
            landed.iter().filter_map(|row| Some((row.branch.clone(), shown.get(&row.task)?.clone())));
        let earlier: Vec<_> = earlier.collect();
        self.git
            .aside(move |git| earlier.iter().try_for_each(|(branch, at)| git.remove_branch(branch, at)))
            .await?;
        self.note_shown(Txn::default(), commits).await.map(|()| None)
    }

    async fn take_home(&self, into: &str, commits: &[(&String, &String)]) -> Result<Option<String>> {
        let (advance, mut spares) = (self.objects().reconcile(into).await?, Vec::<String>::new());
        for (_, commit) in commits.iter().rev() {
            self.objects().insist_on(commit, None).await?;
            let (commit, spare) = ((*commit).clone(), branch_of(self.run, "landed", commit));
            let homes: Vec<String> = spares.iter().map(String::as_str).chain([into]).map(full_name).collect();
            let sparing = move |git: &Git| match homes.iter().any(|home| git.is_in(&commit, home)) {
                true => Ok(None),
                false => git.run(&["update-ref", &full_name(&spare), &commit]).map(|_| Some(spare)),
            };
            spares.extend(self.git.aside(sparing).await?);
        }
        let (pattern, name) = (branch_of(self.run, "landed", "??????"), full_name(into));
        let tidying = move |git: &Git| {
            let merged = [
                "for-each-ref",
                "--format=%(refname:lstrip=2) %(objectname)",
                "--merged",
                &name,
                &full_name(&pattern),
            ];
            let listed = git.run(&merged).unwrap_or_default();
            listed
                .lines()
                .filter_map(|line| line.split_once(' '))
                .try_for_each(|(spare, at)| git.remove_branch(spare, at))
        };
        self.git.aside(tidying).await?;
        let spares = spares.join(" and ");
        Ok((!spares.is_empty()).then(|| match advance {
            Advance::Blocked(cause, _) => format!("what has landed is on {spares} for now, as {cause}"),
            _ => format!("{into} has moved or gone here since the run's changes landed, so those are on {spares}; merge that"),
        }))
    }
}
