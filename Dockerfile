# PyPI's PyTorch wheel brings its own CUDA libraries, so a slim Python base serves both CPU and GPU.
ARG BASE=python:3.15-slim
FROM ${BASE}

# The environment is outside /app, so a mounted checkout cannot shadow it. The home directory is world-writable, as
# the uid is known only when the container starts. A login shell resets PATH, so the profile sets it again.
ENV PATH=/opt/venv/bin:$PATH HOME=/home/reader USER=reader SHELL=/bin/bash
RUN useradd --create-home --uid 1000 --shell /bin/bash reader \
    && chmod 777 /home/reader \
    && echo "PATH=$PATH" > /etc/profile.d/venv.sh
WORKDIR /app
# On a GPU, PyTorch compiles some eager operations with Triton, which needs a C compiler. This selects its built-in kernels.
ENV TORCH_DISABLE_NATIVE_JIT=1

# Extra Debian packages; the dev container sets this.
ARG TOOLS=""
# hadolint ignore=DL3008,SC2086
RUN if [ -n "$TOOLS" ]; then \
        apt-get update && apt-get install --yes --no-install-recommends $TOOLS && rm -rf /var/lib/apt/lists/*; \
    fi

# The dependencies, installed for an empty package, so that editing a chapter does not install them again.
# TORCH_INDEX=https://download.pytorch.org/whl/cpu gives a small image without CUDA.
ARG TORCH_INDEX=""
ARG EXTRAS=lab
COPY settings.ini setup.py constraints.txt ./
# The versions are in constraints.txt and settings.ini.
# hadolint ignore=DL3013
RUN mkdir annotated_transformer \
    && touch annotated_transformer/__init__.py README.md \
    && python3 -m venv /opt/venv \
    && pip install --no-cache-dir --constraint constraints.txt --no-deps ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch \
    && pip install --no-cache-dir --constraint constraints.txt --use-pep517 --editable ".[$EXTRAS]" \
    && rm -r /app/* \
    && chown reader:reader /app

# Without the last command, every new container would open on a question about Jupyter's news.
COPY docker /opt/docker
RUN chmod -R a+rX /opt/docker \
    && jupyter labextension disable --level=sys_prefix @jupyterlab/apputils-extension:announcements
COPY --chown=reader:reader . .

# There is no USER: the entry point needs root to become the owner of /app, and it never runs a command as root.
EXPOSE 8888
ENTRYPOINT ["python", "-I", "/opt/docker/entrypoint.py"]
CMD ["python", "/opt/docker/lab.py"]
