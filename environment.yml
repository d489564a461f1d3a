# hfjax with UHD, for a USRP. From a clone: conda env create -f environment.yml
name: hfjax
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - uhd=4.10
  - portaudio
  - pip
  - pip:
      - .
