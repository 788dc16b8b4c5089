"""The job that takes the run's plan, and agrees the boundary with the site's partners."""

from fedgat_app.plugins import check_inside_app
from fedgat_app.protocol.requests import Agree
from fedgat_app.site.context import SiteContext
from fedgat_app.site.exchange.boundary import agree_boundary
from fedgat_app.site.job import Exchanging, Outcome, TrainingMemory


def agree(site: SiteContext, job: Agree, memory: TrainingMemory) -> Exchanging[Outcome]:
    if site.deployed:  # before the plan is kept, or a later job would load the model it names
        check_inside_app(job.plan.config.model)
    site.accept_plan(job)
    boundary = yield from agree_boundary(site.ledger, job.plan.periods, job.plan.partners)
    site.accept_boundary(boundary)
    # How much two banks deal with each other is their business, so it goes in their own reports.
    return Outcome(clear=None if site.deployed else boundary.counts)
