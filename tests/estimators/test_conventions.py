"""scikit-learn's own checks, with none excused."""

import pytest
from sklearn.utils import estimator_checks as checks

import rankfold as rf

# The checks fit tiny and degenerate tables, on which these notices are right.
pytestmark = pytest.mark.filterwarnings("ignore::rankfold.DataWarning")

TRANSFORMERS = [rf.LowRankSVD(), rf.LowRankImputer(), rf.RobustPCA()]


@checks.parametrize_with_checks([*TRANSFORMERS, rf.MCD(), rf.RobustCovarianceEstimator()])
def test_common_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "estimator", [*TRANSFORMERS, rf.MCD(), rf.RobustCovarianceEstimator()], ids=repr
)
def test_column_names_are_checked(estimator):
    checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("estimator", TRANSFORMERS, ids=repr)
@pytest.mark.parametrize(
    "check",
    [
        checks.check_get_feature_names_out_error,
        checks.check_transformer_get_feature_names_out,
        checks.check_transformer_get_feature_names_out_pandas,
        checks.check_set_output_transform,
        checks.check_set_output_transform_pandas,
        checks.check_set_output_transform_polars,
        checks.check_global_output_transform_pandas,
    ],
)
def test_names_and_frames_come_out(estimator, check):
    check(type(estimator).__name__, estimator)
