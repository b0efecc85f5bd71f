# The Claude Code CLI, whose own terms apply. Its API key stays in the gateway, as the secret ANTHROPIC_API_KEY.
FROM template:base
ARG VERSION=latest
RUN sudo --preserve-env npm install --global --no-audit --no-update-notifier --cache /tmp/npm "@anthropic-ai/claude-code@$VERSION" && sudo rm -rf /tmp/npm
RUN git config --global user.name 'Coding agent' && git config --global user.email agent@localhost
# It then asks for no host but the model's.
ENV CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 DISABLE_AUTOUPDATER=1
