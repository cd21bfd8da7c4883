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
            extensions: [griffe_public_redundant_aliases]  # for the names in __init__.pyi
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
  - "Decide which data to use":
      - Overview: index.md
      - Tutorial: tutorial.md
      - Advice: advise.md
      - New sites: new-sites.md
      - One model for every site: survey.md
      - Estimates: estimate.md
  - "Bring your data":
      - Tables: data.md
      - Survival, counts, costs and grades: outcomes.md
      - Text and images: text-and-images.md
      - Large data and clusters: scale.md
  - "Use and check the model":
      - The model card: model-card.md
      - Your own model: own-model.md
      - Subgroups: subgroups.md
  - "Plan what to collect":
      - Which rows to label next: choosing-labels.md
      - Forecasts: forecast.md
      - Where to measure next: exploration.md
  - "Train networks":
      - Mixing corpora: mixtures.md
      - Shared trunks: shared-trunks.md
      - Fine-tuning: fine-tuning.md
      - Task distances: task-distances.md
      - Data and training for networks: neural-training.md
  - "Look something up":
      - Commands: commands.md
      - Python interface: api.md
      - How advice is computed: method.md
      - Measured figures: figures.md
      - Stored formats: formats.md
      - Limits and safety: limits.md
  - "Research methods":
      - Overview: research.md
      - The theory of sharing: sharing.md
      - Learning curves of SGD: sgd.md
      - Maps of models: maps.md
      - Spectra: spectra.md
      - Certificates: certificates.md
      - Model Zoo: model-zoo.md
      - Few-shot learning: few-shot.md
      - Free energy: free-energy.md
      - Local entropy: local-entropy.md
      - Reference priors: reference-priors.md
      - Ising problems: ising.md
