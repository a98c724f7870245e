"""Times the merge queue as whole processes: checks that run ahead against checks in turn, and larger jobs.

cargo build --release
python3 benches/merges.py [--cluster]
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

from stack import RELEASE, Cluster, cluster, wait_until
from workloads import seconds

SLOTS = ["--slots", "shell=8"]


def shell(made: Cluster, command: str) -> str:
    return subprocess.check_output(["bash", "-ec", command], cwd=made.project, env=made.env, text=True)


def land(made: Cluster, changesets: int, merge: dict[str, object], files: int = 10) -> float:
    """In a new repository of so many files."""
    shutil.rmtree(made.project)
    for number in range(files):
        (made.project / f"src/{number // 100}").mkdir(parents=True, exist_ok=True)
        (made.project / f"src/{number // 100}/{number}.txt").write_text(f"line of {number}\n" * 100)
    task = {"shell": "echo {{ item }} >part-{{ item }}", "merge": merge}
    flow = {"tasks": [{"id": "each", "iterator": {"over": f"[1..{changesets}]"}, "task": task}]}
    (made.project / "flow.yaml").write_text(json.dumps(flow))
    (made.project / "SPEC.md").write_text("- Check: `true`\n")
    commit = "git -c gc.auto=0 -c user.name=wf -c user.email=wf@localhost commit -qm Start"
    shell(made, f"git init -qb main; git add -A; {commit}; git gc --quiet")
    took = seconds(made, "run", "flow.yaml", *([] if made.processes else SLOTS), repeat=1)
    if shell(made, "git rev-list --count main; ls part-* | wc -l").split() != [str(changesets + 1), str(changesets)]:
        sys.exit("not every changeset has landed once")
    return took


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--wf", type=Path, default=RELEASE)
    parser.add_argument("--cluster", action="store_true", help="one scheduler, and two workers with four shells each")
    args = parser.parse_args()
    with cluster(args.wf, args.cluster) as made:
        if args.cluster:
            project, made.project = made.project, made.folder
            for role in (["scheduler"], *[["worker", "--slots", "shell=4"]] * 2):
                made.start(*role)
            made.project = project
            wait_until(lambda: len(made.members("worker")) == 2)
        in_turn, ahead = (land(made, 20, {"check": "sleep 2", "checks_at_once": count}) for count in (1, 8))
        print(
            f"20 with a check of 2 s: in turn {in_turn:.1f} s, ahead {ahead:.1f} s, {in_turn / ahead:.1f}x", flush=True
        )
        for changesets, files in ((1, 10), (50, 10), (500, 10), (20, 1000), (20, 10_000)):
            took = land(made, changesets, {"check": "true"}, files)
            verify = seconds(made, "verify", "--spec", "SPEC.md", repeat=3)
            print(f"{changesets:3} changesets, {files:5} files: {took:6.2f} s; wf verify {verify:.2f} s", flush=True)


if __name__ == "__main__":
    main()
