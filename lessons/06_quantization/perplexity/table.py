"""The table of what `measure.py` found."""

import json

from hpclab.course.display import Table

from .measure import FORMAT, RESULT


def perplexities() -> Table:
    data = json.loads(RESULT.read_text("utf-8"))
    if data.get("format") != FORMAT:
        raise ValueError(f"{RESULT} is not of format {FORMAT}; measure.py writes it again")
    rows = [
        [
            row["name"],
            f"{row['bits']:.2f}",
            f"{row['perplexity']:.2f}",
            f"{row['kl_divergence']:.4f}",
            f"{row['same_top_token']:.1%}",
        ]
        for row in data["rows"]
    ]
    columns = ["scheme", "bits a weight", "perplexity", "KL divergence", "same top token"]
    return Table(columns, rows, data["method"])
