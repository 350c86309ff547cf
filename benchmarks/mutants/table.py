"""The scores, and what was missed."""

from collections import Counter

from benchmarks.mutants.subjects import GROUPS_OF_KERNELS


def print_scores(everything):
    groups = {
        name.capitalize(): [it for it in everything if it.subject.group == name]
        for name in GROUPS_OF_KERNELS
    }
    columns = {title: _scores(group) for title, group in groups.items() if group}
    print("| |", " | ".join(columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    for row in dict.fromkeys(row for it in columns.values() for row in it):
        print(f"| {row} |", " | ".join(str(it.get(row, 0)) for it in columns.values()), "|")
    for title, group in groups.items():
        for heading, lines in _LISTS.items():
            if found := [f"{it.subject.name} {line}" for it in group for line in lines(it)]:
                print(f"\n{title}: {heading}", *found, sep="\n  ")


def _scores(group):
    originals = Counter(it.original["verdict"] for it in group if it.original)
    # Every mutant of a kernel that fails would seem to be caught.
    sound = [it for it in group if not it.original or it.original["verdict"] != "fail"]
    counted = [it.labels[name] for it in sound for name in (*it.caught, *it.missed)]
    baseline = Counter(label["baseline"].partition(":")[0] for label in counted)
    judged = [name not in it.unnamed for it in sound for name in it.suspects.records]
    discarded = Counter(
        label.get("discarded") for it in group for label in it.labels.records.values()
    )
    return {
        "Kernels": len(group),
        "Mutants that count": len(counted),
        "Caught": _share(sum(len(it.caught) for it in sound), len(counted)),
        "Missed": sum(len(it.missed) for it in sound),
        "Missed by `assert_close` on three shapes": baseline[""],
        "The same, if it overlooks stray accesses": baseline[""] + baseline["out-of-bounds"],
        "The mutated line is among the suspects": _share(sum(judged), len(judged)),
        "Originals that fail": f"{originals['fail']} of {originals.total()}",
        "Originals that are inconclusive": originals.total()
        - originals["fail"]
        - originals["pass"],
        "Shown wrong by kerncheck alone": sum(
            not it.witness(name) for it in sound for name in it.caught
        ),
        "Not counted: shown wrong by no means": sum(
            len({*it.viable} - {*it.shown_wrong, *it.caught}) for it in sound
        ),
        **{f"Not counted: {why}": discarded[why] for why in _DISCARDS},
        **{f"Checks with `{flag}`": count for flag, count in _shortcuts(group).items()},
    }


_DISCARDS = "same IR", "does not compile", "no answer"


def _shortcuts(group):
    journals = (journal for it in group for journal in (it.originals, it.verdicts, it.suspects))
    records = (record for journal in journals for record in journal.records.values())
    return Counter(flag for record in records for flag in record.get("shortcuts", ()))


def _share(part, whole):
    return f"{part} of {whole} ({part / whole:.1%})" if whole else "not measured"


def _unsound_originals(results):
    if results.original and results.original["verdict"] != "pass":
        yield results.original.get("report", "no answer").replace("\n", "\n    ")


def _misses(results):
    for name in results.missed:
        yield f"{name}\n    {results.verdict(name)}, but {results.witness(name)}"


def _unnamed(results):
    for name in results.unnamed:
        yield f"{name}\n    suspects: {', '.join(results.suspects[name]['suspects']) or 'none'}"


_LISTS = {
    "originals that do not pass": _unsound_originals,
    "missed": _misses,
    "the mutated line is no suspect": _unnamed,
}
