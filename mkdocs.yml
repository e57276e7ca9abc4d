site_name: ppmarl
site_dir: build/site
use_directory_urls: false  # So that the pages also work straight from the disk.
hooks: [docs/site_files.py]
watch: [ppmarl, protocols, usecases, README.md]
not_in_nav: |
  usecases/drone/audit.md
validation:
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from a third party.
  navigation_depth: 3
extra_css: [docs/site.css]

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # As GitHub's.

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_signature_annotations: true
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            filters: ["!^_", "^__call__$"]

nav:
  - Overview: README.md
  - Learn:
      - docs/how-it-works.md
      - docs/learners.md
      - docs/glossary.md
  - Tutorials:
      - docs/tutorials/simulator.md
      - docs/tutorials/cooperate.md
      - docs/tutorials/scheme.md
  - Use:
      - docs/tasks.md
      - docs/simulators.md
      - docs/run-folders.md
      - docs/federation.md
      - docs/operations.md
      - docs/privacy.md
      - docs/byzantine.md
      - docs/gains.md
      - docs/compare.md
      - docs/sweeps.md
      - docs/audit.md
      - docs/drones.md
      - docs/iov.md
      - docs/traces.md
      - docs/gossip.md
  - Extend:
      - docs/architecture.md
      - docs/algorithms.md
      - docs/schemes.md
      - docs/robust.md
      - CONTRIBUTING.md
  - Reference:
      - docs/settings.md
      - docs/api.md
      - docs/performance.md
      - SECURITY.md
      - CHANGELOG.md
  - Protocols:
      - protocols/README.md
      - protocols/threat-model.md
      - protocols/messages.md
      - protocols/secure-sum.md
      - protocols/federation.md
      - protocols/ckks.md
  - Results:
      - usecases/drone/README.md
      - usecases/iov/README.md
      - usecases/windfarm/README.md
      - usecases/citylearn/README.md
      - usecases/benchmarks/README.md
      - usecases/peers/README.md
      - usecases/federation/README.md
      - usecases/byzantine/README.md
      - usecases/gridworld/README.md
      - usecases/committee/README.md
