# Strings are made in one thread and dropped in another, and every thread clones the interpreter.
use strict;
use warnings;
use threads;
use Thread::Queue;

my $queue = Thread::Queue->new;

sub produce {
    my ($seed) = @_;
    my %words = map { ("$seed-$_" => chr(97 + $_ % 26) x ($_ * $seed % 3000)) } 1 .. 3000;
    $queue->enqueue($words{$_}) for sort keys %words;
}

sub consume {
    my ($count, $checksum) = (0, 0);
    while (defined(my $word = $queue->dequeue)) {
        $count++;
        $checksum += unpack('%32C*', $word);
    }
    return "$count words, checksum $checksum";
}

my $consumer = threads->create(\&consume);
for my $round (0 .. 2) {
    $_->join for map { threads->create(\&produce, $round * 4 + $_) } 1 .. 4;
}
$queue->end;
print $consumer->join, "\n";
