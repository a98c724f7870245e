metadata:
  name: research_codebase
  description: Has three agents study a topic side by side, and saves what they find as a research thought.
parameters:
  - {name: topic, type: string, description: The question or part of the project to study.}
tasks:
  - id: locate
    prompt: {agent: codebase-locator, template: "Find what has to do with this: {{ parameters.topic }}"}
  - id: analyze
    prompt: {agent: codebase-analyzer, template: "Explain how this works: {{ parameters.topic }}"}
  - id: patterns
    prompt: {agent: codebase-pattern-finder, template: "Find precedents for this: {{ parameters.topic }}"}
  - id: combine
    prompt:
      agent: researcher
      max_tokens: 8192
      template: |
        Write one research document on this: {{ parameters.topic }}

        Three agents have left notes. Where they disagree, check the files. Reply with the document alone.

        <files>
        {{ tasks.locate.outputs.result }}
        </files>
        <analysis>
        {{ tasks.analyze.outputs.result }}
        </analysis>
        <precedents>
        {{ tasks.patterns.outputs.result }}
        </precedents>
  - id: save
    inputs:
      text: |
        ---
        title: {{ parameters.topic | json }}
        date: {{ run.started_at | json }}
        agent: researcher
        run_id: {{ run.run_id | json }}
        ---

        {{ tasks.combine.outputs.result }}
    outputs:
      document:
        type: file
        source: $.text
        path: ".wf/thoughts/research/{{ run.started_at[:10] }}-{{ parameters.topic | slug }}-{{ (run.run_id | slug)[-12:] }}.md"
outputs:
  research: $.tasks.save.outputs.document.path
