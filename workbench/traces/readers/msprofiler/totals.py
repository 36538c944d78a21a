"""Recognising the rows of sums and averages that people add to a table in a spreadsheet."""

import math
import re
from collections.abc import Mapping, Sequence

_WORDS = (
    r"(?:grand |sub-? ?|running )?totals?|sums?|overall|all|summary|average|avg|mean|median|count|std ?dev|p\d\d"
    r"|min(?:imum)?|max(?:imum)?|gesamt\w*|\w*summe|\w*ergebnis|mittelwert|durchschnitt|anzahl|somme|moyenne"
    r"|totale|totaal|totalt|suma|soma|summa|promedio|m[eé]dia|razem|toplam|итого?|всего|сумма|среднее|σ|∑"
    r"|[合总小][计計]|總計|汇总|总和|求和|平均[值数]?|最[大小]值|集計|総計|합계|총계|평균"
)
_LABEL = re.compile(rf"\W*(?:(?:{_WORDS})(?:[ :：.(（].*)?|\S+ (?:total|ergebnis|汇总))\W*", re.IGNORECASE)
_TIME_OF_DAY = re.compile(r"\d:\d\d")
_ROUNDING = 0.005


def is_labelled_total(row: Sequence[str]) -> bool:
    """A row that has a date is data, even if a request is called "total"."""
    first = row[0].strip() or next((cell.strip() for cell in row if cell.strip()), "")
    return bool(_LABEL.fullmatch(first)) and not any(map(_TIME_OF_DAY.search, row))


class RunningSums:
    """Finds a total under any label, or none, by its being the sum of the rows above it."""

    def __init__(self) -> None:
        self._sums: dict[str, float] = {}
        self._rows = 0

    def is_total(self, values: Mapping[str, float], row: Sequence[str]) -> bool:
        """`values` are the row's numbers other than 0. A row that is no total is added to the sums."""
        adds_up = all(math.isclose(value, self._sums.get(name, 0), rel_tol=_ROUNDING) for name, value in values.items())
        if adds_up and len(values) > 1 and self._rows > 1 and not any(map(_TIME_OF_DAY.search, row)):
            return True
        self._rows += 1
        for name, value in values.items():
            self._sums[name] = self._sums.get(name, 0) + value
        return False
