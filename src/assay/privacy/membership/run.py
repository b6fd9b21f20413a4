"""One membership test, from documents to report."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from assay.core.files import write_text
from assay.core.progress import Progress, teller
from assay.core.report import Report
from assay.models.spec import ModelSpec
from assay.privacy.membership.controls import require_fair_controls
from assay.privacy.membership.documents import Documents
from assay.privacy.membership.effort import Effort
from assay.privacy.membership.findings import DOCUMENTS_FILE, Outcome, summary_of
from assay.privacy.membership.fitting import encoded, fit, require_layer, sighted_learner
from assay.privacy.membership.keeping import Kept, keeping
from assay.privacy.membership.proxy import ask_target, train_proxy
from assay.render.output import delivered
from assay.training.recipe import Recipe


@dataclass(frozen=True)
class MembershipTest:
    target: ModelSpec
    proxy: Recipe | None
    effort: Effort
    max_tokens: int
    folder: Path | None
    progress: Progress | None

    def run(self, documents: Documents, *, cache: bool) -> Report:
        with keeping(self.folder, cache=cache) as kept, ExitStack() as held:
            place = self.folder or Path(held.enter_context(TemporaryDirectory()))
            report, outcome = self._measure(documents, kept, place)
            if self.folder is not None:
                write_text(self.folder / DOCUMENTS_FILE, outcome.as_json_lines())
            return delivered(report, self.folder)

    def _measure(self, documents: Documents, kept: Kept, place: Path) -> tuple[Report, Outcome]:
        effort, answers, training = self.effort, None, []
        learner = sighted_learner(self.proxy.model if self.proxy else self.target)
        asked = encoded(learner, documents)
        require_fair_controls(documents, effort.seed)
        facts = {name: fact for name, fact in learner.facts.items() if fact is not None}
        models = {"model": facts}
        if self.proxy is not None:
            require_layer(learner, effort.layer)
            answers = ask_target(self.target, documents, self.max_tokens, kept, self.progress)
            documents.require_enough()
            trained, loss = train_proxy(self.proxy, documents, answers, place, self.progress)
            models, training = {"model": answers.facts, "proxy": facts}, [loss]
            learner = sighted_learner(trained)
            asked = encoded(learner, documents)
        fitted = fit(learner, asked, effort, kept, teller(self.progress))
        first = [[each.first_quality for each in own] for own in fitted.descents]
        qualities = answers.qualities(documents) if answers else first
        outcome = Outcome(documents, fitted.descents, qualities, effort.seed, answers is not None)
        findings = [*outcome.findings(whole_table=self.folder is None), *training]
        report = Report(
            command="privacy membership",
            summary=summary_of(findings),
            findings=findings,
            warnings=[
                *outcome.warnings(effort.steps),
                *documents.notes,
                *(answers.notes if answers else ()),
                *fitted.notes,
                *kept.warnings(),
            ],
            models=models,
            settings={
                "suite": documents.source,
                **effort.model_dump(exclude={"layer"}),
                "optimised": fitted.optimised,
            },
        )
        return report, outcome
