# The public names. Type checkers read this list, and `__init__.py` loads from it.

from . import lab as lab
from ._approximate.low_rank import LowRank as LowRank
from ._complete import complete as complete
from ._completion.completion import Completion as Completion
from ._completion.pool import pool as pool
from ._core.convergence import Status as Status
from ._core.errors import ConvergenceWarning as ConvergenceWarning
from ._core.errors import DataWarning as DataWarning
from ._core.errors import InputError as InputError
from ._covariance.result import RobustCovariance as RobustCovariance
from ._covariance.robust_covariance import robust_covariance as robust_covariance
from ._estimators.covariance import MCD as MCD
from ._estimators.covariance import RobustCovarianceEstimator as RobustCovarianceEstimator
from ._estimators.low_rank_imputer import LowRankImputer as LowRankImputer
from ._estimators.low_rank_svd import LowRankSVD as LowRankSVD
from ._estimators.robust_pca import RobustPCA as RobustPCA
from ._files.ratings import read_ratings as read_ratings
from ._files.saved.archive import load as load
from ._files.tables import read_table as read_table
from ._pursuit.certificate import Certificate as Certificate
from ._pursuit.certify import certify as certify
from ._ratings.ratings import Ratings as Ratings
from ._screening.decomposition import Decomposition as Decomposition
from ._screening.robust_pca import robust_pca as robust_pca
from ._screening.verdict import Screening as Screening
from ._svd import svd as svd
from .lab.stress_result import StressResult as StressResult
from .lab.stress_test import stress_test as stress_test

__version__: str
