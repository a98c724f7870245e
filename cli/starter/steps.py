"""The functions of workflow.yaml. A task's inputs are keyword arguments, and its result is JSON."""


def longest(greetings: list[str]) -> str:
    return max(greetings, key=len, default="")
