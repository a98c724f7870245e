- name: schema
  description: The JSON Schema of a workflow file, with every key that it may have.
  inputSchema: {type: object, additionalProperties: false}
  annotations: {readOnlyHint: true}
- name: validate
  description: Checks a workflow file and runs nothing. Each diagnostic has its place, its cause and a fix.
  inputSchema:
    type: object
    required: [file]
    additionalProperties: false
    properties:
      file: &file {type: string, description: "A YAML or Markdown workflow, or a graph package, inside the project."}
  annotations: {readOnlyHint: true}
- name: run
  description: >-
    Runs a workflow file, and gives its `run_id`, `status` and `outputs`, or its failed tasks. A run that is still `running`
    goes on in the background, and `status` waits for it. One that is `waiting` has questions for a person.
  inputSchema:
    type: object
    required: [file]
    additionalProperties: false
    properties:
      file: *file
      params: {type: object, description: The workflow's parameters.}
      wait: &wait {type: integer, minimum: 0, description: "How many seconds to wait for the run's end. The default is 45."}
- name: status
  description: Waits for a run, and gives its outputs, its cost, and the tasks that have not completed, with their errors.
  inputSchema:
    type: object
    required: [run_id]
    additionalProperties: false
    properties:
      run_id: &run {type: string, description: "A run's id, or `last`."}
      wait: *wait
      task: {type: string, description: "A task's path, to get its outputs too."}
- name: resume
  description: Runs what has failed or is left of a run. Finished tasks are kept, and not paid for again.
  inputSchema:
    type: object
    required: [run_id]
    additionalProperties: false
    properties:
      run_id: *run
      changed: {type: boolean, description: "Use the files as they are now, and redo the tasks that the edits change."}
      from_task: {type: string, description: "Also redo this task, and all downstream of it."}
      wait: *wait
- name: cancel
  description: Stops a run and all its processes. It can be resumed.
  inputSchema: {type: object, required: [run_id], additionalProperties: false, properties: {run_id: *run}}
