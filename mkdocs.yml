# The manual's site, which `make docs` builds with Zensical.
site_name: taskscope
site_description: Which related data sets help a small one, how much of each to use, and why.
use_directory_urls: false  # so that site/index.html works straight from the disk

theme:
  font: false  # no requests to a font host
  features: [content.code.copy, navigation.sections, navigation.footer]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warnings: false}
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            line_length: 80

nav:
  - Start:
      - Overview: index.md
      - tutorial.md
  - The main job:
      - advise.md
      - Model card: model-card.md
      - method.md
      - data.md
      - text-and-images.md
      - scale.md
      - forecast.md
      - choosing-labels.md
  - Tasks, groups and models:
      - survey.md
      - exploration.md
      - subgroups.md
      - maps.md
  - Neural networks:
      - Mixing corpora: mixtures.md
      - Data and training: neural-training.md
      - Shared trunks: shared-trunks.md
      - Fine-tuning: fine-tuning.md
      - Model Zoo: model-zoo.md
      - few-shot.md
      - Free energy: free-energy.md
      - Local entropy: local-entropy.md
      - Task distances: task-distances.md
      - Spectra: spectra.md
      - Certificates: certificates.md
  - Theory:
      - sharing.md
      - sgd.md
      - Ising problems: ising.md
      - reference-priors.md
  - Reference:
      - api.md
      - formats.md
      - limits.md
      - figures.md
