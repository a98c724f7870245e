//! From a file and arguments to a checked workflow with checked parameters.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use wf_proto::{Hash, Object, Packer, RunSpec, Timestamp};
use wf_workflow::{Arguments, Diagnostics, Loaded, Plan, TestFile, plan::Flags};

use crate::{Client, Error, Overrides, Result, Settings, budget, merges, project::project_of, workflow_file};

/// Nothing has been stored or run.
pub struct Submission {
    pub plan: Arc<Plan>,
    /// The parameters of each run: of just one, but for `--each`.
    pub rows: Vec<Object>,
    pub warnings: Diagnostics,
    pub root: PathBuf,
    pub settings: Settings,
    /// The run works on the project itself, and not on a snapshot.
    pub is_in_place: bool,
    pub(crate) file: PathBuf,
    pub(crate) model: Option<String>,
    pub(crate) began: Timestamp,
}

impl Submission {
    /// Loads a workflow under its project's settings, and also returns the project's root.
    pub fn load(file: &Path, overrides: &Overrides) -> Result<(Loaded, PathBuf, Settings)> {
        let file = &workflow_file(file);
        let root = overrides.root.clone().unwrap_or_else(|| project_of(file));
        let settings = Settings::load(&root, overrides)?;
        Ok((wf_workflow::load(file, &root, settings.library.clone())?, root, settings))
    }

    /// With `each`, for every row of that file.
    pub fn prepare(
        file: &Path,
        arguments: &Arguments,
        each: Option<&Path>,
        overrides: &Overrides,
    ) -> Result<Self> {
        Self::bound_by(file, &Overrides { is_for_run: true, ..overrides.clone() }, each.is_some(), |loaded| {
            match each {
                Some(rows) => loaded.bind_rows(arguments, rows),
                None => Ok(vec![loaded.bind(arguments)?]),
            }
        })
    }

    /// For a workflow that a command runs on its own behalf.
    pub fn with_values(file: &Path, values: Object, overrides: &Overrides) -> Result<Self> {
        Self::bound_by(file, &Overrides { is_for_run: true, ..overrides.clone() }, false, |loaded| {
            loaded.bind_again(&Arguments::default(), [values].into_iter())
        })
    }

    /// For parameters that are not known yet.
    pub fn unbound(file: &Path, overrides: &Overrides) -> Result<Self> {
        Self::bound_by(file, &Overrides { is_for_run: true, ..overrides.clone() }, true, |_| {
            Ok(vec![Object::new()])
        })
    }

    /// The workflow of the test in `file`, with its mocks. It runs here, with its state in `state_dir`, whatever the settings say.
    pub fn of_test(file: &Path, test: &TestFile, state_dir: &Path) -> Result<Self> {
        let beside = file.with_file_name(&test.workflow);
        let workflow = if beside.exists() || workflow_file(&test.workflow) == test.workflow {
            &beside
        } else {
            &test.workflow
        };
        let overrides = Overrides {
            state_dir: Some(state_dir.into()),
            choices: test.choices.clone(),
            ..Overrides::default()
        };
        let mut submission = Self::bound_by(workflow, &overrides, false, |loaded| {
            loaded.plan.models.default.get_or_insert_with(|| "openai/mock".into());

            test.install(&mut loaded.plan).map(|parameters| vec![parameters])
        })?;
        // No test moves a branch of the user's.
        let is_in_place = !test.is_isolated && submission.plan.repository.is_none();
        (submission.settings.services, submission.settings.blob_url, submission.is_in_place) =
            (None, None, is_in_place);
        Ok(submission)
    }

    fn bound_by(
        file: &Path,
        overrides: &Overrides,
        is_batch: bool,
        bind: impl FnOnce(&mut Loaded) -> Result<Vec<Object>, Diagnostics>,
    ) -> Result<Self> {
        let began = SystemTime::now().into();
        let (mut loaded, root, settings) = Self::load(file, overrides)?;
        let file = std::path::absolute(workflow_file(file))
            .ok()
            .filter(|file| file.to_str().is_some() && root.to_str().is_some());
        let file = file
            .ok_or_else(|| Error::Usage(format!("a name in {} is not UTF-8; rename it", root.display())))?;
        (loaded.plan.flags, loaded.plan.cache_scope) =
            (overrides.flags, Hash::short(root.as_os_str().as_encoded_bytes()));
        if let Some(Err(error)) =
            overrides.model.as_deref().map(|name| loaded.plan.models.resolve(Some(name)))
        {
            return Err(Error::Usage(format!("--model: {error}")));
        }
        let rows = bind(&mut loaded)?;
        budget::insist_on_prices(&loaded.plan, "")?;
        if let Some(requirements) = &settings.requirements {
            let inside = wf_workflow::normalize(requirements)
                .filter(|inside| requirements.is_relative() && root.join(inside).is_file());
            let missing = || {
                Error::Usage(format!(
                    "`[python] requirements` names {}, which is no file inside {}",
                    requirements.display(),
                    root.display()
                ))
            };
            let inside = inside.ok_or_else(missing)?;
            let text = wf_workflow::read_text(&root.join(&inside), &wf_proto::limits::FILE_BYTES)
                .unwrap_or_default();
            let is_editable = |line: &str| {
                ["-e", "--editable"].iter().any(|flag| line.trim_start().starts_with(flag))
                    && !line.contains("git+")
            };
            if let Some(index) = text.lines().position(is_editable) {
                return Err(Error::Usage(format!(
                    "{}:{}: an editable install would tie the shared environment to one copy of the project; remove the line, and import the package from the project's root or the workflow's folder",
                    requirements.display(),
                    index + 1
                )));
            }
            loaded.plan.requirements = Some(inside);
        }
        let is_in_place = settings.services.is_none() && !overrides.is_isolated;
        let writer =
            loaded.plan.nodes.iter().find(|node| {
                node.section.is_some() && node.outputs.iter().any(|output| output.file.is_some())
            });
        if let Some(writer) = writer.filter(|_| is_in_place && rows.len() > 1) {
            let advice = "give that output a name with no file's ending, or add --isolated";
            return Err(Error::Usage(format!(
                "{}: all rows would write the same file, and read each other's; {advice}",
                writer.place
            )));
        }
        loaded.plan.repository =
            merges::repository_for(&loaded.plan, &root, rows.first(), overrides.repository.as_ref())?;
        // All rows share one plan.
        loaded.plan.take_fingerprints(&root, rows.first().filter(|_| !is_batch).unwrap_or(&Object::new()));
        Ok(Self {
            plan: Arc::new(loaded.plan),
            rows,
            warnings: loaded.warnings,
            root,
            settings,
            is_in_place,
            file,
            model: overrides.model.clone(),
            began,
        })
    }

    /// Whether a run with this `spec` has the same workflow and parameters.
    pub fn matches(&self, spec: &RunSpec) -> bool {
        spec.workflow == self.plan.name()
            && Packer::default().pack_fields(&self.rows[0]).is_ok_and(|packed| packed == spec.parameters)
    }
}

impl Client {
    /// [`Client::reload`], with the run's own parameters.
    pub async fn reload_run(
        &self,
        run: &crate::Run,
        arguments: &Arguments,
        overrides: &Overrides,
    ) -> Result<Submission> {
        let parameters =
            self.unpack(Some(&run.spec.parameters)).await?.as_object().cloned().unwrap_or_default();
        self.reload(&run.spec, vec![parameters], run.id.batch().is_some(), arguments, overrides).await
    }

    /// The workflow of `spec` as its file now is, with the values in `rows`, over which `arguments` win.
    pub async fn reload(
        &self,
        spec: &RunSpec,
        rows: Vec<Object>,
        is_batch: bool,
        arguments: &Arguments,
        overrides: &Overrides,
    ) -> Result<Submission> {
        let earlier = self.plans.get(&spec.plan).await?;
        let overrides = Overrides {
            model: overrides.model.clone().or(spec.model.clone()),
            is_isolated: !spec.project.is_in_place(),
            flags: Flags { budget: overrides.flags.budget.or(earlier.flags.budget), ..earlier.flags },
            root: spec.home.clone(),
            repository: earlier.repository.clone(),
            choices: overrides.choices.or(&earlier.choices),
            is_for_run: true,
            ..overrides.clone()
        };
        let here = std::env::current_dir().unwrap_or_default();
        Submission::bound_by(
            spec.file.strip_prefix(here).ok().filter(|inside| *inside != Path::new("")).unwrap_or(&spec.file),
            &overrides,
            is_batch,
            |loaded| {
                let default = &mut loaded.plan.models.default;
                *default = default.take().or(earlier.models.default.clone());
                let given = rows.into_iter().map(|mut row| {
                    // A default may have been edited too.
                    row.retain(|name, value| {
                        !earlier
                            .root()
                            .parameters
                            .iter()
                            .any(|parameter| parameter.name == *name && parameter.default == *value)
                    });
                    row
                });
                loaded.bind_again(arguments, given)
            },
        )
    }
}
