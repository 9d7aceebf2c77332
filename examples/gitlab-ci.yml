# Runs a job's tests in a cell. Build toolcell's Dockerfile, add the tools that your tests need,
# and push the image to the project's registry first.
test:
  image:
    name: $CI_REGISTRY_IMAGE/toolcell:latest
    # The runner needs a shell, and the image starts toolcell.
    entrypoint: [""]
  script:
    - toolcell doctor
    # The runner's checkout belongs to root, and its git configuration may hold the job's token.
    # A clone with no remote has neither problem.
    - git config --global --add safe.directory "$CI_PROJECT_DIR"
    - git config --global --add safe.directory "$CI_PROJECT_DIR/.git"
    - git clone --quiet --no-hardlinks "$CI_PROJECT_DIR" /work
    - cd /work
    - git remote remove origin
    - toolcell run --deny 'Read(.env)' --allow-domain api.example.com --env CI -- ./run-tests
