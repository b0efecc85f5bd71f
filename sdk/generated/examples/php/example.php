<?php

use Ramet\Api\{CommandsApi, FilesApi, SandboxesApi};
use Ramet\{ApiException, Configuration};
use Ramet\Model\{Command, CreateSandbox};

require getenv('AUTOLOAD') ?: 'vendor/autoload.php';

$config = (new Configuration())->setHost(getenv('RAMET_URL'))->setAccessToken(getenv('RAMET_API_KEY'));
$sandboxes = new SandboxesApi(config: $config);
$commands = new CommandsApi(config: $config);
$files = new FilesApi(config: $config);

$sandbox = $sandboxes->createSandbox(create_sandbox: new CreateSandbox(['memory_mib' => 512]));
echo "created: {$sandbox->getMemoryMib()} MiB\n";

$files->writeFile($sandbox->getId(), 'note.txt', body: fopen('note.txt', 'rb'));
$result = $commands->exec($sandbox->getId(), new Command(['command' => 'tr a-z A-Z <note.txt | tee loud.txt; exit 3']));
echo "ran: {$result->getStdout()}, exit code {$result->getExitCode()}\n";

[$fork] = $sandboxes->forkSandbox($sandbox->getId())->getSandboxes();
$sandboxes->deleteSandbox($sandbox->getId());
echo 'forked: ', file_get_contents($files->readFile($fork->getId(), 'loud.txt')->getPathname()), "\n";

$commands->execStream($fork->getId(), new Command(['command' => 'echo hi']))->fpassthru();

$sandboxes->deleteSandbox($fork->getId());
try {
    $sandboxes->getSandbox($fork->getId());
} catch (ApiException $refusal) {
    echo "deleted: {$refusal->getCode()} {$refusal->getResponseObject()->getCode()}\n";
}
