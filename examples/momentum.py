"""A strategy of your own: fedgat train SITES --out RUN --set strategy=examples.momentum:Momentum"""

from fedgat_app.federation.roster import Answers
from fedgat_app.federation.strategy import FedGAT
from fedgat_app.protocol.messages import Weights


class Momentum(FedGAT):
    """FedGAT's weights, with momentum at the coordinator."""

    def combine(self, answers: Answers) -> Weights:
        memory = self.progress.memory  # checkpointed, so the run can resume
        memory["velocity"] = 0.5 * memory.get("velocity", 0) + answers.sum["update"]
        return memory["velocity"]
