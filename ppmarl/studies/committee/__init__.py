"""How many rogue voters a committee tolerates."""

from ppmarl.studies.committee.metrics import CommitteeResult
from ppmarl.studies.committee.study import CommitteeStudy
from ppmarl.studies.committee.voters import ABSTAIN, Voter

__all__ = ["ABSTAIN", "CommitteeResult", "CommitteeStudy", "Voter"]
