# Answers a question from a folder of Markdown files, and names the passages that the answer rests on.
#
#   export OPENAI_API_KEY=… WF_EMBEDDING_MODEL=openai/text-embedding-3-small
#   wf run examples/ask.yaml --model openai/MODEL --param question="How long are backups kept?"
#
# `OPENAI_BASE_URL` selects any other server that speaks OpenAI's API. The index outlives the run, so a later
# question embeds only the files that have changed. After removing a file, drop it with `wf forget vectors STORE`.

metadata: {name: ask}

parameters:
  - {name: question, type: string}
  - {name: folder, type: string, default: data/handbook, description: "Absolute, or relative to this file."}

tasks:
  - id: index
    inputs: {pages: {file: "{{ parameters.folder }}/**/*.md"}}
    outputs:
      stored: {type: vector_embedding, source: $.pages, store: &store "ask-{{ parameters.folder | slug }}"}

  - id: answer
    depends_on: index
    inputs:
      passages: {type: vector_store, store: *store, query: "{{ parameters.question }}", top_k: 3}
    prompt:
      max_tokens: 500
      template: |
        Answer the question from these passages alone. If they do not hold the answer, say so.
        {% for passage in passages %}
        [{{ passage.source }}]
        {{ passage.content }}
        {% endfor %}
        Question: {{ parameters.question }}
    outputs:
      cited: {type: citations}

outputs:
  answer: tasks.answer.outputs.result
  sources: 'tasks.answer.outputs.cited.sources.{"file": source, "lines": location}'
  store: tasks.index.outputs.stored.store
