"""The round: train, evaluate, predict, query, answer.

Each step looks for its own result before it works, and that is all there is to resuming.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from ppal.datasets import Dataset, Images
from ppal.errors import some
from ppal.learners import Evaluation, Request
from ppal.loop.budget import Budget
from ppal.loop.models import Model, Models
from ppal.loop.queries import Query
from ppal.loop.session import Session
from ppal.loop.supply import supply
from ppal.predictions import Pool
from ppal.predictions.pools import aligned
from ppal.strategies import Selection


class Oracle(Protocol):
    """Who is asked for labels: a data set, which answers at once, or people."""

    def has_answered(self, round: Round) -> bool:
        """Whether this round's query was made by an earlier command."""

    def choose(self, query: Query, budget: Budget) -> Selection:
        """Spend the budget. The first rank calls this."""

    def ask(self, round: Round, picks: Selection) -> None:
        """Have the picks labelled. All ranks call this."""


@dataclass(frozen=True)
class Round:
    session: Session
    number: int

    def play(self, oracle: Oracle, budget: Budget | None, val: Dataset | None = None) -> str | None:
        """Score the round's model on `val` and query with it, each if given. Returns any reason to go no further."""
        session, settings, ranks = self.session, self.session.settings, self.session.ranks
        if val is not None and not self._record():
            self.record(self.evaluate(val))
        scores = self._record().get("metrics", {})
        metric = settings.target_metric or session.trainer.metric_names[0]
        if settings.target and scores.get(metric, 0) >= settings.target:
            return f"{metric} reached the target of {settings.target}"
        if not session.state(self.number).unlabelled:
            return "the pool is used up"
        if budget is None or oracle.has_answered(self):
            return None
        query = supply(session.for_query(), self.number)
        with session.timed(self.number, "select"), session.progress.task("select", 1) as show:
            picks = ranks.lead(lambda: oracle.choose(query(), budget))
            show(1)
        if not picks:
            return "no image that can be decoded is left"
        oracle.ask(self, picks)
        return None

    def model(self) -> Model:
        """Trained now, if it has not been."""
        return Models(self.session).get(self.number)

    def predict(self, images: Images, purpose: str) -> Callable[[], Pool]:
        """The columns that are set beside labels. All ranks call this, and the first calls what it returns."""
        request = Request(self.session.trainer.truth_columns)
        return self.model().predict(images, {"all": request}, purpose)["all"]

    def evaluate(self, val: Dataset) -> Evaluation:
        """With nothing to score on, there is no metric."""
        session, predictor = self.session, self.model().predictor
        difficulty = predictor.difficulty
        if difficulty is not None:
            session.ranks.lead(lambda: session.ledger.record_difficulty(self.number, val.classes, difficulty))
        if not len(val):
            return Evaluation({}, {})

        def score() -> Evaluation:
            predictions, truth = aligned(predicted(), val)
            if lost := set(val.images.names) - set(truth.images.names):
                why = "have no predictions" if predictor.saved() else "cannot be decoded"
                session.progress.note(f"Not evaluated on, since they {why}: {some(sorted(lost))}")
            return session.trainer.evaluate(predictions, truth) if len(truth) else Evaluation({}, {})

        with session.timed(self.number, "evaluate"):
            predicted = self.predict(val.images, "evaluation")
            return session.ranks.lead(score)

    def record(self, evaluation: Evaluation) -> None:
        session, state = self.session, self.session.state(self.number)
        images, folder = len(state.labelled) + len(state.unknown), session.ledger.path.parent
        session.ranks.lead(lambda: session.ledger.record_round(self.number, evaluation))
        session.ranks.lead(lambda: session.trainer.log(evaluation.metrics, images, folder))
        session.ranks.lead(session.ledger.publish)
        if scores := ", ".join(f"{name} {value:.3f}" for name, value in list(evaluation.metrics.items())[:2]):
            session.progress.note(f"Round {self.number}: {scores}")

    def _record(self) -> dict[str, Any]:
        """This round's entry in `results.json`; empty until it has been scored."""
        rounds = self.session.ranks.lead(self.session.ledger.results)["rounds"]
        return rounds[self.number] if self.number < len(rounds) else {}
