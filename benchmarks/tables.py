"""The results of `experiments`, as Markdown and as a plot. Each row has one result per seed."""

from statistics import fmean, stdev

SHOWN = ("TR@1", "TR@10", "IR@1", "IR@10", "mean recall", "BLEU-4", "CIDEr")
PANELS = (("BLIP", "mean recall"), ("BLIP", "CIDEr"), ("ALBEF", "mean recall"))


def values(results, figure):
    if figure == "mean recall":
        return [fmean(value for name, value in result.items() if "@" in name) for result in results]
    return [result[figure] for result in results if figure in result]


def table(title, rows):
    def cell(seeds):
        return f"{fmean(seeds):.1f}" + (f" ± {stdev(seeds):.1f}" if len(seeds) > 1 else "")

    figures = [figure for figure in SHOWN if values(next(iter(rows.values())), figure)]
    lines = [[title, *figures], ["---", *["---:"] * len(figures)]]
    lines += [
        [row, *(cell(values(results, figure)) for figure in figures)]
        for row, results in rows.items()
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def plot(results, path):
    """A dot for each seed, and a stroke at their mean."""
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "capfilt"})
    picture, panels = pyplot.subplots(len(PANELS), figsize=(6.5, 6), layout="constrained")
    for panel, (name, figure) in zip(panels, PANELS, strict=True):
        for place, of_row in enumerate(results[name].values()):
            seeds = values(of_row, figure)
            panel.plot(seeds, [place] * len(seeds), "o", color="tab:blue", alpha=0.6)
            panel.plot(fmean(seeds), place, "|", color="black", markersize=16)
        panel.set_yticks(range(len(results[name])), [row.replace("`", "") for row in results[name]])
        panel.set(title=f"{name}: {figure}", ylim=(len(results[name]) - 0.5, -0.5))
        panel.grid(axis="x", alpha=0.3)
    picture.savefig(path, metadata={"Date": None, "Creator": None})
