metadata:
  name: rule-of-five
  description: Has five agents work on one text in turn; the first drafts it, and each of the others refines the last version.
parameters:
  - {name: prompt, type: string, description: What is to be written.}
tasks:
  - id: pass
    inputs:
      aims:
        - Write a whole first draft.
        - Check each claim and step, against the project's files where they can tell, and mend what is wrong.
        - Add what is missing, such as cases that are not covered.
        - Make it clear, and cut what the reader does not need.
        - Read it as its reader would, and give it its final form.
    iterator:
      item_var: aim
      index_var: before
      accumulator: {name: text, initial: "", update: result}
    task:
      prompt:
        tool_level: readonly
        max_tokens: 8192
        template: |
          Pass {{ before + 1 }} of {{ aims | length }}. {{ aim }}
          Reply with the whole text, and nothing else.

          <request>
          {{ parameters.prompt }}
          </request>
          {% if text %}
          <last_version>
          {{ text }}
          </last_version>
          {% endif %}
      outputs: {version: {source: $, type: {type: string, minLength: 1}}}
outputs:
  text: $.tasks.pass.outputs.accumulator.text
  passes: $.tasks.pass.outputs.result
