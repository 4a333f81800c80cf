import json

import graphopt
from graphopt import InputError


def is_small(file):
    return file.stat().st_size < 300_000


def test_each_real_model_gets_a_report_or_a_reason(corpus):
    paths = [corpus / entry["path"] for entry in json.loads((corpus / "manifest.json").read_text())]
    graphs = {path: path / "saved_model.pb" if path.is_dir() else path for path in paths}
    paths = [path for path, file in graphs.items() if not file.exists() or is_small(file)]
    reported = 0
    for path in paths:
        try:
            estimate = graphopt.estimate(path)
        except InputError:
            continue
        assert 0 < estimate.critical_path_seconds <= estimate.work_seconds * 1.001, path
        assert str(estimate)
        reported += 1
    assert reported > 0.7 * len(paths)
