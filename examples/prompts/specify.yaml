prompt_contract:
  id: specify
  description: Turns a feature's description into goals and acceptance criteria.
  inputs:
    - {name: feature, type: string}
    - {name: research, type: string, required: false}
  outputs:
    - {name: goals, type: {type: array, items: string}}
    - {name: criteria, type: {type: array, items: string}, description: Each can be checked by a test.}
  template: |
    Specify this feature in a few goals and acceptance criteria: {{ feature }}
    {% if research %}Open questions so far: {{ research }}{% endif %}
  hints: {temperature: 0.2}
