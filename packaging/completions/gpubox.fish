# Completion for fish. gpubox itself knows the answers.

function __gpubox_answers
    set -l words (commandline --current-process --cut-at-cursor --tokenize)
    set -l typed (commandline --current-token --cut-at-cursor)
    set -l answers ($words[1] --complete $words[2..] "$typed" 2>/dev/null)
    set -q answers[1]; and printf '%s\n' $answers; or __fish_complete_path "$typed"
end

complete --command gpubox --no-files --arguments '(__gpubox_answers)'
