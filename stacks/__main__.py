"""Builds the environment in stacks/<stack name>.yaml. Your own resources can use what `deploy` returns."""

from infra.program import deploy

deploy()
