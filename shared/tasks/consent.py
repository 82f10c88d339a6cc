"""The words that a person reads before allowing a task to run."""

from shared.tasks import risk
from shared.tasks.model import Task
from shared.text import visible


def describe(task: Task) -> str:
    """The whole content, with nothing cut and nothing hidden. The instructions come last, so they can fake no fact."""
    spec = task.spec
    assessment = risk.assess(spec)
    facts = {
        "Title": task.title,
        "Provider": spec.provider,
        "Model": spec.model,
        "Folder": spec.folder,
        "Workspace": task.workspace,
        "It may": assessment.may,
        "Enforced by": assessment.enforced_by,
        "Time limit": f"{spec.timeout_seconds} seconds",
        "Priority": spec.priority,
        **spec.brief(),
    }
    lines = [f"Run this task? It is {assessment.risk} risk.", ""]
    lines += [f"{name}: {value}".replace("\n", "<U+000A>") for name, value in facts.items() if value]
    count = task.instructions.count("\n") + 1
    kind = "Shell script" if spec.provider == "shell" else "Instructions"
    lines += ["", f"{kind} ({count} line{'s' * (count > 1)}, to the end of this message):", task.instructions]
    return visible("\n".join(lines))
