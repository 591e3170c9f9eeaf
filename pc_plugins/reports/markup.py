"""Tables for a terminal, Markdown and LaTeX, in which users' text stays text."""

import re
import unicodedata
from collections.abc import Sequence

_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "→": r"$\rightarrow$",
    "±": r"$\pm$",
    "−": "$-$",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
_GREEK = {
    char: f"$\\{unicodedata.name(char).split()[-1].lower().replace('lamda', 'lambda')}$"
    for char in "αβγδεζηθικλμνξπρστυφχψω"
}
_TYPESET = re.compile(r"[ -~À-ÏÑ-Ýß-ïñ-ýÿ–—‘’“”ĆćČčĞğŁłŃńŐőŘřŚśŞşŠšŰűŹźŻżŽž]")
"""What pdfLaTeX sets without any package."""


def printable(text: str) -> str:
    """Control characters would steer a terminal, end a table row, or make XML invalid."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ufffe\uffff]", " ", text)


def printable_lines(lines: Sequence[str]) -> str:
    """The lines as one text."""
    return "\n".join(printable(line) for line in lines)


def aligned(table: Sequence[Sequence[str]], names: int = 1) -> list[str]:
    """A line for each row, with the columns of `names` flush left and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    pads = [str.ljust if i < names else str.rjust for i in range(len(widths))]
    rows = ([pad(cell, width) for cell, width, pad in zip(row, widths, pads, strict=True)] for row in table)
    return ["  ".join(cells).rstrip() for cells in rows]


def markdown(text: str) -> str:
    """The text, escaped."""
    text = re.sub(r"([\\`*_\[\]|~$#@])", r"\\\1", printable(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown_table(table: Sequence[Sequence[str]], names: int = 1) -> str:
    """From cells that are escaped already. The first row is the header."""
    header, *rows = (f"| {' | '.join(cells)} |" for cells in table)
    alignment = "|:--" * names + "|--:" * (len(table[0]) - names) + "|"
    return "\n".join([header, alignment, *rows])


def markdown_bullets(lines: Sequence[str]) -> str:
    """A list of these lines, escaped."""
    return "\n".join(f"- {markdown(line)}" for line in lines)


def latex(text: str) -> str:
    """The text, escaped. A character that pdfLaTeX would stop at is given by its code point."""

    def spelt(char: str) -> str:
        return (
            _LATEX.get(char) or _GREEK.get(char) or (char if _TYPESET.match(char) else f"{{[}}U+{ord(char):04X}{{]}}")
        )

    return "".join(map(spelt, unicodedata.normalize("NFKC", printable(text))))


def latex_row(cells: Sequence[str]) -> str:
    """From cells that are escaped already."""
    return " & ".join(cells) + r" \\"


def latex_table(caption: str, alignment: str, lines: Sequence[str]) -> str:
    """A booktabs table around these lines."""
    parts = [
        r"% needs \usepackage{booktabs}; with graphicx too, a wide table shrinks to fit",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{caption}}}\smallskip",
        r"\providecommand{\resizebox}[3]{#3}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        *lines,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(parts) + "\n"
