import numpy as np
import pytest

from assay import InputError
from assay.data import reader
from assay.data.results.base import Reading
from assay.judges.fitting.reading import read_preferences
from assay.judges.prompts import prompt_means


def test_a_prompts_mean_leaves_out_what_is_unknown():
    values = np.array([[1, np.nan], [5, np.nan], [3, 4]])
    np.testing.assert_equal(prompt_means(values, ["b", "a", "b"]), [[5, np.nan], [2, 4]])


def test_preferences_are_read_once(tmp_path, monkeypatch):
    (path := tmp_path / "pairs.csv").write_text("prompt,chosen,rejected\nWhy?,So.,No.\n")
    seen, read = [], reader.read_bytes
    monkeypatch.setattr(reader, "read_bytes", lambda each: seen.append(each) or read(each))
    assert len(read_preferences(path, Reading(), cross_prompt=False).exchanges) == 2
    assert seen == [path]


def test_a_fault_in_rows_with_a_winner_names_their_file(tmp_path):
    (path := tmp_path / "pairs.csv").write_text("prompt,first,second,winner\nWhy?,So.,So.,first\n")
    with pytest.raises(InputError, match=r"pairs\.csv has only"):
        read_preferences(path, Reading(), cross_prompt=False)
