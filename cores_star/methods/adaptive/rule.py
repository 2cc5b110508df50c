"""The adaptive rule, put together."""

from cores_star.methods.adaptive.examination import examine_session
from cores_star.methods.base import Rule

ADAPTIVE = Rule(
    judge=lambda session: examine_session(session).verdict,
    examine=examine_session,
    score_meaning="the estimated probability that the label is wrong; above 0.5 it is flagged",
)
