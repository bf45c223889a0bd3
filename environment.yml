# The versions that the notebooks' stored outputs came from.
# Create it from the top of the checkout; the last line installs tdtutor from there.
name: tdtutor
channels:
  # No `nodefaults`: conda 26.7 takes it for a channel, and stops where a mirror lacks it.
  - conda-forge
dependencies:
  - python=3.13
  - pytorch-cpu=2.14.1
  - numpy=2.5.4
  - pip
  - pip:
      - gymnasium==1.4.0
      - ipykernel==7.4.0
      - ipython==9.19.1
      - ipywidgets==8.1.9
      - jupyterlab==4.7.0
      - matplotlib==3.11.2
      - nbval==0.11.0
      - pytest==9.2.0
      - tensordict==0.15.7
      - torchrl==0.15.0
      - transformers==5.27.1
      - -e .[dev]
