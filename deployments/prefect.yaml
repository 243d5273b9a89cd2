# Deploys a project's flows to a Prefect work pool, in place of `deepglo serve`. See docs/operations.md.
#
# Set DEEPGLO_PROJECT to the project folder as the workers see it, DEEPGLO_NAME to a name that no other project on
# the server has, and DEEPGLO_TIMEZONE to the project's [calendar] timezone. Keep the cron below equal to its
# [schedule] cron: Prefect starts nights by this file, and deepglo finds missed ones by that setting.

name: deepglo
pull: []  # The flows come from the installed package.

definitions:
  common: &common
    name: "{{ $DEEPGLO_NAME }}"
    parameters:
      project: "{{ $DEEPGLO_PROJECT }}"
    work_pool:
      name: deepglo

deployments:
  - <<: *common
    entrypoint: deepglo.flows.nightly.nightly
    schedules:
      - cron: "0 2 * * *"
        timezone: "{{ $DEEPGLO_TIMEZONE }}"
  - <<: *common
    entrypoint: deepglo.flows.train.train
  - <<: *common
    entrypoint: deepglo.flows.backtest.backtest
  - <<: *common
    entrypoint: deepglo.flows.backfill.backfill
